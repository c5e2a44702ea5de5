"""Keep one broken TLS connection from breaking the others of its thread, which under Dask is all of them.

Python leaves a broken pipe in OpenSSL's queue of errors, and then reports it for healthy sockets (CPython's
gh-148594). Workers preload a copy of this file, so it imports nothing of asrkit.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except (ConnectionError, TimeoutError):
            with suppress(ssl.SSLError):  # Python empties the queue when this fails.
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none such")
            raise

    return call


class _Socket(ssl.SSLSocket):
    read = _clearing_errors(ssl.SSLSocket.read)
    send = _clearing_errors(ssl.SSLSocket.send)
    do_handshake = _clearing_errors(ssl.SSLSocket.do_handshake)


def dask_setup(_: object = None) -> None:
    """Mend this process's sockets. Dask calls a preloaded module's function of this name."""
    if ssl.SSLContext.sslsocket_class is ssl.SSLSocket:
        ssl.SSLContext.sslsocket_class = _Socket
