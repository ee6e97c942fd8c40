import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from support.devices import Device
from support.home import Home

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture
def home(tmp_path):
    """For a test that needs a server of its own: `home.launch(...)`, `home.run(...)`."""
    with contextlib.closing(Home(tmp_path)) as home:
        yield home


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("shared"))) as home:
        yield home.launch()


@pytest.fixture
def mcp(shared_server):
    """A client of a server with no config, shared to save its start-up. Give it absolute paths."""
    yield shared_server
    for session in shared_server.call("telnet_list", include_inactive=True)["sessions"]:
        shared_server.call("telnet_disconnect", session_id=session["session_id"])
    shared_server.heard.clear()


@pytest.fixture
def device():
    with contextlib.ExitStack() as devices:
        yield lambda script, **where: devices.enter_context(contextlib.closing(Device(script, **where)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("KEEPLINE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"nothing may be skipped here: {report.longrepr}"
    return report
