"""The daemon's certificate and key, checked with errors that name the file at fault."""

import ssl
from typing import NoReturn

from keepline.supervisor.config.keys import NetworkKeys
from keepline.supervisor.runtime.refusal import Refusal


def tls_context(network: NetworkKeys) -> ssl.SSLContext | None:
    """Raises `Refusal`."""
    if not (network.tls_cert or network.tls_key):
        return None
    if not (network.tls_cert and network.tls_key):
        raise Refusal("TLS needs both a certificate and its key: give --tls-cert and --tls-key")

    def no_passphrase() -> NoReturn:
        raise Refusal(f"{network.tls_key} has a passphrase, and a daemon has nobody to ask; give a key without one")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        for path in (network.tls_cert, network.tls_key):
            open(path, "rb").close()  # OpenSSL would not say which
        context.load_cert_chain(network.tls_cert, network.tls_key, no_passphrase)
    except ssl.SSLError as error:
        is_mismatch = error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH")
        problem = "the key is not the certificate's" if is_mismatch else "both must be in PEM"
        raise Refusal(f"cannot use {network.tls_cert} with {network.tls_key} for TLS: {problem}") from None
    except OSError as error:
        raise Refusal(f"cannot read {error.filename}, for TLS: {error.strerror}") from None
    return context
