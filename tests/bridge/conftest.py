import logging

import pytest


@pytest.fixture(autouse=True)
def bridge_log(caplog):
    caplog.set_level(logging.INFO, "livelab.bridge")
