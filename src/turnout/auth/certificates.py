"""The server's side of TLS. Certificates can be replaced on disk while the broker runs."""

import asyncio
import logging
import ssl

from turnout.model import tls
from turnout.model.errors import BadSettings
from turnout.model.security_settings import SecuritySettings

log = logging.getLogger(__name__)


class ServerTls:
    def __init__(self, settings: SecuritySettings, protocols: str, ciphers: str) -> None:
        self._settings = settings
        self._limits = protocols, ciphers
        self._paths = settings.tls_certificate_path, settings.tls_key_path, settings.tls_trust_path
        self._stamps = tls.stamps(*self._paths)
        self.context = self._load()

    async def keep_fresh(self) -> None:
        while interval_s := self._settings.tls_refresh_s:
            await asyncio.sleep(interval_s)
            if (stamps := tls.stamps(*self._paths)) != self._stamps:
                self._stamps = stamps
                try:
                    self.context = await asyncio.to_thread(self._load)
                except BadSettings as error:
                    log.warning("keeping the former certificates: %s", error)
                else:
                    log.info("read the changed certificates")

    def _load(self) -> ssl.SSLContext:
        settings, context = self._settings, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.restrict(context, *self._limits)
        tls.load_identity(context, settings.tls_certificate_path, settings.tls_key_path)
        # A resumed session would skip the check of a certificate that has expired or lost its authority since.
        context.options |= ssl.OP_NO_TICKET | ssl.OP_NO_RENEGOTIATION
        context.num_tickets = 0
        if settings.tls_requires_certificate or "tls" in settings.methods:
            tls.load_authorities(context, tls.read_pem(settings.tls_trust_path), settings.tls_trust_path)
            context.verify_mode = ssl.CERT_REQUIRED if settings.tls_requires_certificate else ssl.CERT_OPTIONAL
        return context
