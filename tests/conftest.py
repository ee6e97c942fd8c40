import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.devices import Device
from support.home import Home
from support.shared_daemon import SharedDaemon, for_one_test
from support.waiting import reserved_port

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
    shared_server.cancel_all()
    shared_server.clean_up()
    shared_server.heard.clear()


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    """A file whose tests need a config overrides this, with the scope "module"."""
    with contextlib.closing(SharedDaemon(tmp_path_factory.mktemp("running"), "")) as running:
        yield running


@pytest.fixture
def daemon(running):
    """A shared daemon, for several clients, revisions or roles: `daemon.client(...)`."""
    yield from for_one_test(running)


@pytest.fixture
def device():
    """A device that is closed keeps its port to the end of the test, so a reconnection reaches no other test's."""
    with contextlib.ExitStack() as stack:

        def start(script, *, host="127.0.0.1", port=None):
            port = port or stack.enter_context(reserved_port(host))
            return stack.enter_context(contextlib.closing(Device(script, host=host, port=port)))

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Only the whole suite repays the start of parallel workers. `-n` has the last word."""
    is_whole = [Path(given).resolve() for given in config.args] == [Path(__file__).resolve().parent]
    is_worker = hasattr(config, "workerinput")
    if is_whole and not (is_worker or config.option.keyword) and config.option.numprocesses is None:
        config.option.numprocesses = "auto"
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("KEEPLINE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"nothing may be skipped here: {report.longrepr}"
    return report
