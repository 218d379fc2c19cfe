"""A loopback relay between any program and the Live API, which records the calls that pass."""

from livelab.relay.serving import check_dotenv_files, relaying

__all__ = ["check_dotenv_files", "relaying"]
