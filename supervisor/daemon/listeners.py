"""The daemon's listening sockets. They pass through a restart, so that a client finds a queue and never a refusal."""

import contextlib
import ipaddress
import os
import socket

from keepline.protocol.sockets import short_path
from keepline.supervisor.config.keys import NetworkKeys
from keepline.supervisor.runtime.refusal import Refusal

_BACKLOG = 1024


def listen_locally(path: str) -> socket.socket:
    """Only the lock's holder may call it."""
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with short_path(path) as address:
        listener.bind(address)
    os.chmod(path, 0o600)  # before anyone can connect
    listener.listen(_BACKLOG)
    return listener


def listen_on_network(network: NetworkKeys, inherited: dict[str, socket.socket]) -> dict[str, socket.socket]:
    wanted, listeners = _wanted(network), {}
    for name, listener in inherited.items():
        host, port = listener.getsockname()[:2]
        if name in wanted and checked_address(wanted[name], network)[1] in ((host, port), (host, 0)):
            listeners[name] = listener
        else:
            listener.close()
    return listeners | {name: _bind(given, network) for name, given in wanted.items() if name not in listeners}


def try_new_addresses(network: NetworkKeys, held_ports: list[int]) -> None:
    with contextlib.ExitStack() as tried:
        for given in _wanted(network).values():
            host, port = checked_address(given, network)[1]
            tried.enter_context(_bind(f"[{host}]:0" if port in held_ports else given, network))


def checked_address(given: str, network: NetworkKeys) -> tuple[socket.AddressFamily, tuple[str, int]]:
    host, _, port = given.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise Refusal(f'"{given}" is not HOST:PORT, such as 127.0.0.1:8023')
    try:
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise Refusal(f"cannot listen on {given}: no such name") from None
    family, _, _, _, (address, *_) = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not (ipaddress.ip_address(address).is_loopback or network.tls_cert or network.behind_proxy):
        way_out = "give --tls-cert and --tls-key, or --behind-proxy if a proxy does the TLS"
        raise Refusal(f"on {given}, tokens would cross the network in clear text; {way_out}")
    return family, (str(address), int(port))


def _wanted(network: NetworkKeys) -> dict[str, str]:
    return {name: given for name, given in (("http", network.http), ("ws", network.ws)) if given}


def _bind(given: str, network: NetworkKeys) -> socket.socket:
    family, address = checked_address(given, network)
    try:
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise Refusal(f"cannot listen on {given}: {os.strerror(error.errno or 0)}") from None
