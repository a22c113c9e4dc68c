"""TLS that resumes sessions, which spares a new connection the cost of the certificates.

This is the one place that relies on aiofastnet's internals, which is why its minor version is pinned.
"""

import ssl
from typing import Any, ClassVar

from aiofastnet import api_start_tls, api_utils
from aiofastnet.ssl_transport import SSLTransport_Transport  # type: ignore[import-not-found]


class _Transport(SSLTransport_Transport):  # type: ignore[misc]
    def buffer_updated(self, nbytes: int) -> None:
        """When reading resumes, aiofastnet 1.2 calls this with 0, and fails on Python's own TLS engine."""
        if nbytes:
            super().buffer_updated(nbytes)
        else:
            self._retry_ssl_read()


for _module in (api_start_tls, api_utils):
    vars(_module)["SSLTransport_Transport"] = _Transport


class _Resuming(ssl.SSLObject):
    _sessions: ClassVar[dict[tuple[ssl.SSLContext, str | None], ssl.SSLSession]] = {}
    _sslobj: Any
    _begun = False

    def do_handshake(self) -> None:
        if not self._begun:
            self._begun = True
            if session := self._sessions.get((self.context, self.server_hostname)):
                self.session = session
        super().do_handshake()

    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        data = super().read(len, buffer)
        # A ticket comes after the handshake, and before the first data.
        if not self.session_reused and (session := self.session):
            self._sessions[self.context, self.server_hostname] = session
        # From here on these are called for each delta, so they go straight to C.
        vars(self).update(read=self._sslobj.read, pending=self._sslobj.pending)
        return data


def resume_sessions(context: ssl.SSLContext) -> None:
    context.sslobject_class = _Resuming
    # aiofastnet's own engine can't resume, and writes each certificate to a temporary file to read it.
    vars(context)["_aiofastnet_force_fallback_ssl"] = True
