"""Keeps web pages from using a visitor's browser to reach the daemon: by DNS rebinding, or across sites."""

import ipaddress
import re
from fnmatch import fnmatchcase

from keepline.supervisor.config.keys import NetworkKeys
from keepline.supervisor.transports.network.replies import Rejection

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")


def check_source(host: str | None, origin: str | None, keys: NetworkKeys) -> None:
    """Raises `Rejection`."""
    host = (host or "").lower()
    if not (found := _AUTHORITY.fullmatch(host)) or not _is_ours((found[1] or found[2]).rstrip("."), keys):
        raise Rejection(421, f'the daemon does not answer to the Host "{host[:100]}"; list it in network.host_names')
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *listed_origins(keys)):
        raise Rejection(403, f'pages from "{origin[:100]}" may not call the daemon; list it in network.origins')


def listed_origins(keys: NetworkKeys) -> list[str]:
    return [origin.lower().rstrip("/") for origin in keys.origins]


def host_of(address: str) -> str:
    """The HOST of HOST:PORT."""
    return address.rpartition(":")[0].strip("[]").lower()


def _is_ours(name: str, keys: NetworkKeys) -> bool:
    names = ["localhost", *keys.host_names, *(host_of(address) for address in (keys.http, keys.ws) if address)]
    if any(fnmatchcase(name, pattern.lower()) for pattern in names):
        return True
    try:  # rebinding needs a name, so a daemon that is meant to be reached from afar answers to any address
        return ipaddress.ip_address(name).is_loopback or bool(keys.tls_cert) or keys.behind_proxy
    except ValueError:
        return False
