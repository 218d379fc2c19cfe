import logging

import pytest
from scripted_server import scripted_server


@pytest.fixture
def model():
    with scripted_server() as server:
        yield server


@pytest.fixture(autouse=True)
def bridge_log(caplog):
    caplog.set_level(logging.INFO, "livelab.bridge")
