"""Becoming the daemon. Whatever fails before it serves, the user sees."""

import contextlib
import errno
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from keepline.supervisor.access.caller import Caller
from keepline.supervisor.daemon.detaching import detached
from keepline.supervisor.daemon.listeners import checked_address, listen_locally, listen_on_network, try_new_addresses
from keepline.supervisor.daemon.local_user import configured_caller
from keepline.supervisor.daemon.lock import ALREADY_RUNNING, holder, sign, try_lock
from keepline.supervisor.daemon.options import Options
from keepline.supervisor.daemon.reexec import SIGNALS, Successor, inherit
from keepline.supervisor.processes.launch import launch_spawner, raise_descriptor_limit
from keepline.supervisor.runtime.folders import StateFolder
from keepline.supervisor.runtime.logs import flush_logs, start_logging
from keepline.supervisor.runtime.refusal import Refusal
from keepline.supervisor.transports.tls import tls_context


def serve(options: Options) -> NoReturn:
    gc.disable()  # importing makes much that lasts and little garbage
    inheritance = inherit()
    caller = _configure(options)
    if inheritance.is_config_check:
        try_new_addresses(caller.config.keys.network, inheritance.ports)
        sys.exit(0)
    state, inherited = caller.config.state, inheritance.descriptors
    lock = inherited.pop("lock") if inherited else _take_lock(state)
    listeners = _listen(caller, {name: socket.socket(fileno=descriptor) for name, descriptor in inherited.items()})
    with detached(state) if options.detach and not inherited else contextlib.nullcontext(lambda: None) as now_serving:
        _run(options, caller, lock, listeners, now_serving, inheritance.take_audit_lines())
    with contextlib.suppress(FileNotFoundError):
        os.unlink(state.socket)
    flush_logs()
    os._exit(0)


def _run(
    options: Options,
    caller: Caller,
    lock: int,
    listeners: dict[str, socket.socket],
    now_serving: Callable[[], None],
    audit_lines: bytes,
) -> None:
    raise_descriptor_limit()
    launched = launch_spawner()
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # they wait until there is a loop to hear them
    sign(lock, caller.config.state)

    import trio

    from keepline.supervisor.daemon.running import Daemon

    gc.freeze()
    gc.enable()
    start_logging(options.log_level or "info", caller.config.keys.server.log_format)
    trio.run(Daemon(options, caller, listeners, Successor(lock, listeners)).run, launched, now_serving, audit_lines)


def _configure(options: Options) -> Caller:
    """The local user, with the config as the flags amend it. Raises `Refusal`."""
    try:
        os.getcwd()
    except FileNotFoundError:  # removed since the daemon first started
        os.chdir("/")
    caller = configured_caller(options, "socket")
    network = caller.config.keys.network
    network.http, network.ws = options.http or network.http, options.ws or network.ws
    network.behind_proxy |= options.behind_proxy
    network.tls_cert = os.path.realpath(options.tls_cert) if options.tls_cert else network.tls_cert
    network.tls_key = os.path.realpath(options.tls_key) if options.tls_key else network.tls_key
    tls_context(network)
    for address in filter(None, (network.http, network.ws)):
        checked_address(address, network)
    private_paths = caller.config.private_paths.union(filter(None, [network.tls_key]))
    return replace(caller, config=replace(caller.config, private_paths=private_paths))


def _take_lock(state: StateFolder) -> int:
    try:
        state.make(state.sessions)
        lock = try_lock(state)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # no fault of the user's, so another exit status
            raise
        raise Refusal(f"cannot use the state folder {state.path}: {error.strerror}") from None
    if lock is None:
        way_out = "use it, end it with `keepline stop`, or give another --state-dir"
        print(f"keepline: a daemon (pid {holder(state)}) already runs in {state.path}; {way_out}", file=sys.stderr)
        sys.exit(ALREADY_RUNNING)
    return lock


def _listen(caller: Caller, inherited: dict[str, socket.socket]) -> dict[str, socket.socket]:
    local = inherited.pop("local", None)
    listeners = listen_on_network(caller.config.keys.network, inherited)
    return listeners | {"local": local or listen_locally(caller.config.state.socket)}
