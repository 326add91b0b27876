"""`turnout standalone` and `turnout broker`."""

import dataclasses
import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, get_args

import click

from turnout.cli.terminal_text import example
from turnout.config.changes import check_not_cut_short
from turnout.config.loader import load_settings
from turnout.config.process_ports import further_standalone_brokers, settings_per_process
from turnout.config.settings import LogLevel, Settings
from turnout.errors import BadSettings
from turnout.net.urls import local_url
from turnout.server.logs import configure_logging, set_log_level
from turnout.server.process import serve

log = logging.getLogger(__name__)

_PORT = click.IntRange(0, 65535)
_FILE = click.Path(dir_okay=False, path_type=Path)
_SUPERVISED = click.option("--companion", "supervised", is_flag=True, hidden=True)
_LOG_FORMAT = click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
_LOG_LEVEL = click.option(
    "--log-level",
    type=click.Choice(get_args(LogLevel), case_sensitive=False),
    help="Overrides logLevel in the settings file.  [default: info]",
)


@click.command(epilog=example("standalone --data-dir data --brokers 2"))
@click.option("--data-dir", type=click.Path(file_okay=False, path_type=Path), default="data", show_default=True)
@click.option("--port", type=_PORT, help="The binary protocol's port; 0 picks a free one.  [default: 6650]")
@click.option("--web-port", type=_PORT, help="The admin API's port; 0 picks a free one.  [default: 8080]")
@click.option("--config", type=_FILE, help="Settings, in broker.conf form.")
@click.option(
    "--brokers",
    type=click.IntRange(1, 64),
    default=1,
    help="How many brokers to run. All but the first take free ports.",
)
@_SUPERVISED
@_LOG_FORMAT
@_LOG_LEVEL
def standalone(
    data_dir: Path,
    port: int | None,
    web_port: int | None,
    config: Path | None,
    brokers: int,
    supervised: bool,
    log_format: str,
    log_level: LogLevel | None,
) -> None:
    """Run the cluster `standalone` on embedded stores."""
    if supervised:
        _exit_after_serving_supervised(log_format)
    configure_logging(log_format, "broker 0" if brokers > 1 else "")
    defaults = Settings(
        cluster_name="standalone",
        metadata_url=local_url(data_dir / "metadata.db", "sqlite"),
        storage_uri=local_url(data_dir / "ledgers", "file"),
    )
    read = _reader(defaults, config, port=port, web_port=web_port, log_level=log_level)
    set_log_level((settings := read()).log_level)
    others = None
    if brokers > 1:
        from turnout.server.supervisor import run_further_brokers

        further = further_standalone_brokers(settings, brokers)
        others = partial(run_further_brokers, further, _child_command("standalone", log_format))
    serve(read, settings, update_urls=True, extra_brokers=others)


@click.command(epilog=example("broker --config broker.conf --processes 4"))
@click.option(
    "--config", type=_FILE, required=True, help="Settings, in broker.conf form. Environment variables override it."
)
@click.option("--check", is_flag=True, help="Say what it would and could not serve, and change nothing.")
@click.option(
    "--processes",
    type=click.IntRange(1, 256),
    help="Run this many brokers, one for each core, and restart any that ends.",
)
@click.option(
    "--port-step",
    type=click.IntRange(1, 65535),
    help="With --processes: broker N, from 0, adds N times this to every port.  [default: 1]",
)
@_SUPERVISED
@_LOG_FORMAT
@_LOG_LEVEL
def broker(
    config: Path,
    check: bool,
    processes: int | None,
    port_step: int | None,
    supervised: bool,
    log_format: str,
    log_level: LogLevel | None,
) -> None:
    """Run one broker of a cluster, or several on this machine."""
    if supervised:
        _exit_after_serving_supervised(log_format)
    if port_step and not processes:
        raise click.UsageError("--port-step needs --processes", click.get_current_context())
    configure_logging(log_format, "supervisor" if processes and not check else "")
    read = _reader(Settings(), config, log_level=log_level)
    set_log_level((settings := read()).log_level)
    brokers = settings_per_process(settings, processes, port_step or 1) if processes else None
    if check:
        # A broker on embedded stores starts without what this imports.
        from turnout.cli.broker_dry_run import print_check

        raise SystemExit(0 if print_check(settings) else 1)
    if brokers:
        from turnout.server.supervisor import supervise

        supervise(read, brokers, [*_child_command("broker", log_format), f"--config={config}"])
    else:
        serve(read, settings)


def _child_command(name: str, log_format: str) -> list[str]:
    """A child gets its settings from its supervisor. With -P, it imports nothing from the working directory."""
    return [sys.executable, "-P", "-m", "turnout", name, "--companion", f"--log-format={log_format}"]


def _exit_after_serving_supervised(log_format: str) -> NoReturn:
    from turnout.server.supervised import serve_supervised

    raise SystemExit(serve_supervised(log_format))


def _reader(defaults: Settings, config: Path | None, **flags: Any) -> Callable[[], Settings]:
    """Each call reads the file again. A flag that was given outranks it."""
    last: Settings | None = None

    def read() -> Settings:
        nonlocal last
        data = _read_file(config) if config and can_read_again else only_data
        settings, without_effect = load_settings(defaults, data, str(config), os.environ)
        if without_effect:
            log.warning("these settings have no effect in Turnout: %s", ", ".join(without_effect))
        for key, value in (("clusterName", settings.cluster_name), ("metadataStoreUrl", settings.metadata_url)):
            if not value:
                raise BadSettings(f"{config} does not set {key}")
        if last:
            check_not_cut_short(last, settings, data, str(config))
        last = settings
        return dataclasses.replace(settings, **{name: value for name, value in flags.items() if value is not None})

    # A pipe is empty the second time, which would put every setting back to its default.
    can_read_again = bool(config and os.path.isfile(config))
    only_data = _read_file(config) if config and not can_read_again else b""
    return read


def _read_file(config: Path) -> bytes:
    try:
        return config.read_bytes()
    except OSError as error:
        raise BadSettings(f"cannot read {config}: {error.strerror}") from None
