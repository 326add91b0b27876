"""Reads the settings file, the token keys, the password file and the certificates again while a broker runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Final

from turnout.auth.authenticator import LoginKeys
from turnout.client.credentials import Credentials
from turnout.config import changes
from turnout.config.setting_field import CLOSED
from turnout.config.settings import SAME_AS_PULSARS, Settings
from turnout.errors import BadSettings, TurnoutError
from turnout.net.tls import ServerTls, stamps
from turnout.runtime import hangup, threads

if TYPE_CHECKING:
    from turnout.cluster.services import ClusterServices

log = logging.getLogger(__name__)

ReadSettings = Callable[[], Settings]
ApplySettings = Callable[[Settings], Awaitable[None]]
"""Raises `BadSettings` if it has changed nothing."""

_NOT_RELOADED: Final = "nothing was reloaded, and the former settings, keys and certificates stay in use: %s"


def check_files(settings: Settings) -> None:
    """Raises `BadSettings` unless a broker could load every key and certificate that the settings name."""
    LoginKeys.read(settings)
    Credentials.of_broker(settings).checked()
    for port, is_web in ((settings.tls_port, False), (settings.web_tls_port, True)):
        if port != CLOSED:
            ServerTls(settings, is_web=is_web)


async def reload_on_hangup(
    running: Settings, read: ReadSettings, apply: ApplySettings, asked: asyncio.Event | None = None
) -> None:
    """Also whenever `asked` is set. Requests that come during a reload lead to one more."""
    asked = asked or asyncio.Event()
    with hangup.handling(partial(asyncio.get_running_loop().call_soon_threadsafe, asked.set)):
        while await asked.wait():
            asked.clear()
            try:
                fresh = await threads.run_blocking(read)
                await apply(wanted := changes.with_reloaded(running, fresh))
            except Exception as error:
                log.error(_NOT_RELOADED, error, exc_info=not isinstance(error, TurnoutError))
                continue
            running = wanted
            if waiting := changes.differing_keys(running, fresh):
                log.warning("these settings have changed, but take effect only after a restart: %s", ", ".join(waiting))
            log.info("reloaded the settings, keys and certificates")


class Reloader:
    """Gives one running broker new settings, keys and certificates.

    Files are read on a thread, and nothing is replaced until it has loaded whole. So a connection always meets a set of
    keys, and a certificate, that worked.
    """

    def __init__(self, cluster: "ClusterServices", ports: Sequence[ServerTls]) -> None:
        self._cluster = cluster
        self._live = cluster.live_settings
        self._ports = ports
        self._key_fault = ""
        """Why the keys could not be read last time. It is logged only once."""
        self._replacing = asyncio.Lock()

    async def apply(self, fresh: Settings) -> None:
        """Takes all that can change with no restart, or else raises `BadSettings` and takes nothing."""
        async with self._replacing:
            held_back = SAME_AS_PULSARS if self._cluster.joining.pulsar else ()
            settings = changes.with_reloaded(self._live.configured, fresh, held_back)
            await threads.run_blocking(lambda: Credentials.of_broker(settings).checked())
            keys = await threads.run_blocking(LoginKeys.read, settings)
            await self._load_certificates(settings)
            self._use(keys)
            self._live.reconfigure(settings)
        if waiting := [key for key in changes.differing_keys(settings, fresh) if key in held_back]:
            log.warning(
                "these settings must be the same as in the Apache Pulsar that this broker has joined, so they take "
                "effect only after a restart, which compares them: %s",
                ", ".join(waiting),
            )

    async def watch_files(self) -> None:
        """For where no signal comes, as when Kubernetes updates a mounted Secret."""
        while True:
            await self._live.sleep(lambda settings: settings.tls_refresh_s)
            async with self._replacing:
                await self._look_at_keys()
                await self._look_at_certificates()

    async def _look_at_keys(self) -> None:
        try:
            self._use(await threads.run_blocking(LoginKeys.read, self._live.current))
        except BadSettings as error:
            if str(error) != self._key_fault:
                log.warning("keeping the former token keys and passwords: %s", error)
            self._key_fault = str(error)

    async def _look_at_certificates(self) -> None:
        found = stamps(*ServerTls.paths(self._live.current))
        if any(port.stamps != found for port in self._ports):
            try:
                await self._load_certificates(self._live.current)
            except BadSettings as error:
                log.warning("keeping the former certificates: %s", error)
                for port in self._ports:
                    port.stamps = found

    async def _load_certificates(self, settings: Settings) -> None:
        found = stamps(*ServerTls.paths(settings))
        contexts = [await threads.run_blocking(port.load, settings) for port in self._ports]
        if any(port.stamps != found for port in self._ports):
            log.info("read the changed certificates")
        for port, context in zip(self._ports, contexts, strict=True):
            port.context, port.stamps = context, found

    def _use(self, keys: LoginKeys) -> None:
        authenticator, self._key_fault = self._cluster.authenticator, ""
        before = authenticator.keys
        if keys.tokens and before.tokens and keys.tokens.ids != before.tokens.ids:
            log.info("the token keys have changed. These are now valid: %s", ", ".join(keys.tokens.sources))
        if keys.passwords and before.passwords and keys.passwords.ids != before.passwords.ids:
            log.info("the password file has changed. Users in it: %d", len(keys.passwords.ids))
        authenticator.use(keys)
