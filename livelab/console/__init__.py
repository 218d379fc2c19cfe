"""The notebook widgets: the console of `lab.talk()`, and a check of the devices."""

from livelab.console.console import Console
from livelab.console.widget import DeviceCheck

__all__ = ["Console", "DeviceCheck"]
