import contextlib
import itertools
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

from support.devices import Device
from support.home import Home
from support.shared_daemon import SharedDaemon, for_one_test
from support.waiting import reserved_port

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

TESTS = Path(__file__).resolve().parent
# What --quick leaves out, beside property tests and the end-to-end tests that do not use the shared `mcp`.
SLOW_FIXTURES = {"home", "daemon", "port_of", "shared_port_of"}
SLOW_TESTS = {
    "test_a_device_that_asks_without_end_and_never_reads_is_still_heard",
    "test_a_soak_test_on_a_console",
    "test_a_storm_of_log_lines_does_not_hide_the_prompt",
    "test_memory_is_bounded_past_max_bytes",
}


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


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests, to take about a minute")


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = itertools.filterfalse(is_slow, items)


def is_slow(test):
    return bool(
        test.originalname in SLOW_TESTS
        or SLOW_FIXTURES.intersection(test.fixturenames)
        or is_hypothesis_test(test.function)
        or (test.path.parent.name == "e2e" and "shared_server" not in test.fixturenames)
    )


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Only the whole suite repays the start of parallel workers. `-n` has the last word."""
    is_whole = [Path(given).resolve() for given in config.args] == [TESTS]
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
