"""`turnout standalone` and `turnout broker`."""

import dataclasses
import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from turnout.cli.extra_brokers import start_extra_brokers, stop_with_parent
from turnout.cli.terminal_text import example
from turnout.config.loader import load_settings
from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.net.urls import local_url
from turnout.server.logs import configure_logging
from turnout.server.process import serve

log = logging.getLogger(__name__)

_PORT = click.IntRange(0, 65535)
_FILE = click.Path(dir_okay=False, path_type=Path)
_LOG_FORMAT = click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)


@click.command(epilog=example("standalone --data-dir data --brokers 2"))
@click.option("--data-dir", type=click.Path(file_okay=False, path_type=Path), default="data", show_default=True)
@click.option("--port", type=_PORT, help="The binary protocol's port; 0 picks a free one.  [default: 6650]")
@click.option("--web-port", type=_PORT, help="The admin API's port; 0 picks a free one.  [default: 8080]")
@click.option("--config", type=_FILE, help="Settings, in broker.conf form.")
@click.option("--brokers", type=click.IntRange(1, 64), default=1, help="How many; the further ones take free ports.")
@click.option("--companion", "extra_broker", is_flag=True, hidden=True)
@_LOG_FORMAT
def standalone(
    data_dir: Path,
    port: int | None,
    web_port: int | None,
    config: Path | None,
    brokers: int,
    extra_broker: bool,
    log_format: str,
) -> None:
    """Run the cluster `standalone` on embedded stores."""
    defaults = Settings(
        cluster_name="standalone",
        metadata_url=local_url(data_dir / "metadata.db", "sqlite"),
        storage_uri=local_url(data_dir / "ledgers", "file"),
    )
    settings = _read(defaults, config, log_format)
    settings = dataclasses.replace(
        settings,
        port=settings.port if port is None else port,
        web_port=settings.web_port if web_port is None else web_port,
    )
    if extra_broker:  # A free port for each that is open.
        names = ("port", "web_port", "tls_port", "web_tls_port")
        ports: dict[str, Any] = {name: min(0, getattr(settings, name)) for name in names}
        settings = dataclasses.replace(settings, **ports)
    arguments = [f"--data-dir={data_dir}", f"--log-format={log_format}", *([f"--config={config}"] if config else [])]
    others = stop_with_parent if extra_broker else partial(start_extra_brokers, brokers - 1, arguments)
    serve(settings, update_urls=not extra_broker, extra_brokers=others)


@click.command(epilog=example("broker --config broker.conf"))
@click.option("--config", type=_FILE, required=True, help="Settings, in broker.conf form. Variables outrank it.")
@click.option("--check", is_flag=True, help="Say what it would and could not serve, and change nothing.")
@_LOG_FORMAT
def broker(config: Path, check: bool, log_format: str) -> None:
    """Run one broker of a cluster."""
    settings = _read(Settings(), config, log_format)
    for key, value in (("clusterName", settings.cluster_name), ("metadataStoreUrl", settings.metadata_url)):
        if not value:
            raise BadSettings(f"{config} does not set {key}")
    if check:
        # A broker on embedded stores starts without what this imports.
        from turnout.cli.broker_dry_run import print_check

        raise SystemExit(0 if print_check(settings) else 1)
    serve(settings)


def _read(defaults: Settings, config: Path | None, log_format: str) -> Settings:
    configure_logging(log_format)
    try:
        data = config.read_bytes() if config else b""
    except OSError as error:
        raise BadSettings(f"cannot read {config}: {error.strerror}") from None
    settings, without_effect = load_settings(defaults, data, str(config), os.environ)
    if without_effect:
        log.warning("these settings have no effect in Turnout: %s", ", ".join(without_effect))
    return settings
