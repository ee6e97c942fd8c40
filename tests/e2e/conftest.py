import contextlib
import functools

import pytest

from support.real_servers import MissingServer, real_server


def _start(servers, name):
    try:
        return servers.enter_context(real_server(name))
    except MissingServer as missing:
        pytest.skip(str(missing))


@pytest.fixture
def port_of():
    """Starts the named real server for this test alone."""
    with contextlib.ExitStack() as servers:
        yield functools.partial(_start, servers)


@pytest.fixture(scope="module")
def shared_port_of():
    """Starts the named real server once for a file, whose tests must leave it fit for each other."""
    with contextlib.ExitStack() as servers:
        yield functools.cache(functools.partial(_start, servers))
