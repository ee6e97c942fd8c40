"""Becoming the daemon, and replacing it. All that can fail happens before it detaches, where the user sees it."""

import contextlib
import gc
import json
import os
import signal
import socket
import sys
from typing import NoReturn

from keepline.supervisor.access.caller import Caller
from keepline.supervisor.actors.launch import launch_spawner, raise_descriptor_limit
from keepline.supervisor.cli.options import Options, Refusal
from keepline.supervisor.cli.startup import configured_caller
from keepline.supervisor.daemon.listeners import checked_address, listen_locally, listen_on_network
from keepline.supervisor.daemon.lock import ALREADY_RUNNING, holder, sign, try_lock
from keepline.supervisor.folders import StateFolder
from keepline.supervisor.logs import flush_logs, start_logging

_INHERITED = "KEEPLINE_INHERITED"  # names and numbers of the descriptors that came through the exec
_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
_LOG_BYTES_KEPT = 16 << 20


def serve(options: Options) -> NoReturn:
    gc.disable()  # importing makes much that lasts and little garbage
    inherited: dict[str, int] = json.loads(os.environ.pop(_INHERITED, "{}"))
    for descriptor in inherited.values():
        os.set_inheritable(descriptor, False)
    caller = configure(options)
    state = caller.config.state
    lock = inherited.pop("lock") if inherited else _take_lock(state)
    listeners = _listen(caller, {name: socket.socket(fileno=descriptor) for name, descriptor in inherited.items()})
    if options.detach and not inherited:
        _detach(state)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # they wait until there is a loop to hear them
    sign(lock)
    raise_descriptor_limit()
    launched = launch_spawner()

    import trio

    from keepline.supervisor.daemon.running import Daemon

    def replace() -> NoReturn:
        kept = {"lock": lock} | {name: listener.fileno() for name, listener in listeners.items()}
        for descriptor in kept.values():
            os.set_inheritable(descriptor, True)
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        flush_logs()
        command = [sys.executable, "-P", "-m", "keepline.supervisor", *sys.argv[1:]]
        os.execve(sys.executable, command, os.environ | {_INHERITED: json.dumps(kept)})

    gc.freeze()
    gc.enable()
    start_logging(options.log_level or "info", caller.config.keys.server.log_format)
    trio.run(Daemon(options, caller, listeners, lambda: configure(options), replace).run, launched)
    os.unlink(state.socket)
    flush_logs()
    os._exit(0)


def configure(options: Options) -> Caller:
    """The local user, with the config as the flags amend it. Raises `Refusal`."""
    caller = configured_caller(options, "socket")
    network = caller.config.keys.network
    network.http, network.ws = options.http or network.http, options.ws or network.ws
    network.behind_proxy |= options.behind_proxy
    if options.tls_cert or options.tls_key:
        network.tls_cert = options.tls_cert and os.path.realpath(options.tls_cert)
        network.tls_key = options.tls_key and os.path.realpath(options.tls_key)
    for address in filter(None, (network.http, network.ws)):
        checked_address(address, network)
    return caller


def _take_lock(state: StateFolder) -> int:
    try:
        state.make()
        lock = try_lock(state)
    except OSError as error:
        raise Refusal(f"cannot use the state folder {state.path}: {error.strerror}") from None
    if lock is None:
        way_out = "use it, end it with `keepline stop`, or give another --state-dir"
        print(f"keepline: a daemon (pid {holder(state)}) already runs in {state.path}; {way_out}", file=sys.stderr)
        sys.exit(ALREADY_RUNNING)
    return lock


def _listen(caller: Caller, inherited: dict[str, socket.socket]) -> dict[str, socket.socket]:
    network, listeners = caller.config.keys.network, {}
    for name, address in (("http", network.http), ("ws", network.ws)):
        if address:
            listeners[name] = listen_on_network(address, network, inherited.pop(name, None))
    listeners["local"] = inherited.pop("local") if inherited else listen_locally(caller.config.state.socket)
    for unwanted in inherited.values():
        unwanted.close()
    return listeners


def _detach(state: StateFolder) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(state.log) > _LOG_BYTES_KEPT:
            os.replace(state.log, f"{state.log}.1")
    log = os.open(state.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    if os.fork():
        os._exit(0)
    os.setsid()
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
