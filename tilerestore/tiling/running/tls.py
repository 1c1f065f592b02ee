"""TLS for a cluster's scheduler that survives CPython's bug 148594.

With OpenSSL 3.4 or later, one connection's broken pipe stays in the thread's error queue. The next read of any other
connection raises it, so a worker that hung up could cut the scheduler off from the run.
"""

import contextlib
import ssl
from typing import Any

from distributed import Security

_SPARE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _clear_error_queue() -> None:
    with contextlib.suppress(ssl.SSLError):
        _SPARE.set_ciphers("")  # Python offers no direct way, but clears the queue when this fails.


class _Socket(ssl.SSLSocket):
    def read(self, *arguments: Any, **keywords: Any) -> Any:
        _clear_error_queue()
        return super().read(*arguments, **keywords)

    def send(self, *arguments: Any, **keywords: Any) -> int:
        _clear_error_queue()
        return super().send(*arguments, **keywords)


class SteadySecurity(Security):
    """Dask's `Security`, with sockets that start each read and write with no stale errors."""

    def _get_tls_context(self, *arguments: Any, **keywords: Any) -> Any:
        if context := super()._get_tls_context(*arguments, **keywords):
            context.sslsocket_class = _Socket
        return context
