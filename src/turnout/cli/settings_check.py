"""What a start would refuse before it has read a store. Nothing here listens, connects or writes."""

import os
import socket
from pathlib import Path

from turnout.auth.authenticator import Authenticator
from turnout.client.credentials import Credentials
from turnout.config.keys import CLOSED
from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.net.tls import ServerTls


def check_start(settings: Settings) -> None:
    """A port that is in use passes, since the broker that is to be replaced may still have it."""
    Authenticator(settings)
    Credentials.of_broker(settings).checked()
    for port, is_web in ((settings.tls_port, False), (settings.web_tls_port, True)):
        if port != CLOSED:
            ServerTls(settings, is_web=is_web)
    ports = [port for port in (settings.port, settings.tls_port, settings.web_port, settings.web_tls_port) if port > 0]
    if twice := [port for port in ports if ports.count(port) > 1]:
        raise BadSettings(f"port {twice[0]} is given twice. The binary protocol and the admin API each need their own")
    try:
        with socket.socket(socket.AF_INET6 if ":" in settings.bind_address else socket.AF_INET) as probe:
            probe.bind((settings.bind_address, 0))
    except (OSError, TypeError, UnicodeError) as error:
        raise BadSettings(f"cannot listen on {settings.bind_address!r}: {error}") from None


def check_creatable(path: Path) -> None:
    """For a file or a folder that does not exist yet."""
    nearest = next(each for each in path.parents if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise BadSettings(f"cannot create {path}: {nearest} is not a folder that this user may write to")
