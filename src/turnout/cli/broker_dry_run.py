"""`turnout broker --check`: says what a broker would refuse or could not serve, and changes nothing."""

import asyncio
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import click

from turnout.cli.terminal_text import one_line
from turnout.cluster import paths
from turnout.cluster.ledgers.storage_registry import RESERVED_NAMES
from turnout.cluster.metadata_stores import check_store_record
from turnout.config.process_ports import check_ports_differ
from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.metadata.backends import open_metadata, sqlite_path
from turnout.metadata.store import ABSENT
from turnout.net.urls import local_path
from turnout.plurals import counted
from turnout.server.backends import real_backends
from turnout.server.reload import check_files
from turnout.server.sockets import advertised_host
from turnout.server.store_check import check_store_access
from turnout.storage.backends import configured_uri
from turnout.takeover.precheck import PrecheckReport, inspect_stores
from turnout.takeover.start import check_joining
from turnout.takeover.stores import ExistingStores

_COUNTED: Final = ("tenants", "namespaces", "partitioned topics", "topics", "subscriptions", "schema versions")
_UNSEEN: Final = (".", "lost+found")
"""A folder counts as empty if all the names in it begin so."""


def print_check(settings: Settings) -> bool:
    """Prints what a broker would and could not serve. Returns whether it could serve everything."""
    _check_settings(settings)
    asyncio.run(check_store_access(settings, real_backends(settings)))
    urls = filter(None, (settings.metadata_url, settings.configuration_url))
    databases = [sqlite_path(url) for url in urls if not url.startswith("zk:")]
    if absent := [path for path in databases if not os.path.exists(path)]:
        for path in absent:
            _check_creatable(path)
        asyncio.run(_check_other_stores(settings, absent))
        click.echo(one_line(f"{absent[0]} does not exist. A broker would create it, and start empty."))
        return True
    report, was_pulsars = asyncio.run(_survey(settings))
    click.echo("Would serve:")
    for name, count in [
        *((name, report.counts[name]) for name in _COUNTED),
        ("ledgers", report.ledgers_by_cluster.total()),
    ]:
        click.echo(f"  {count:>8}  {name.removesuffix('s') if count == 1 else name}")
    if was_pulsars and report.ledgers_by_cluster:
        click.echo(one_line(_way_back(report)))
    click.echo("Could not serve:" if report.findings else "Found nothing that it could not serve.")
    for finding in report.findings:
        click.echo(f"  {one_line(str(finding))}")
    return not report.findings


def _check_settings(settings: Settings) -> None:
    """What a start would refuse before it has read a store.

    A port that is in use passes, since the broker that is to be replaced may still have it.
    """
    check_files(settings)
    check_ports_differ(settings)
    try:
        with socket.socket(socket.AF_INET6 if ":" in settings.bind_address else socket.AF_INET) as probe:
            probe.bind((settings.bind_address, 0))
    except (OSError, TypeError, UnicodeError) as error:
        raise BadSettings(f"cannot listen on {settings.bind_address!r}: {error}") from None


def _check_creatable(path: Path) -> None:
    """For a file or a folder that does not exist yet."""
    nearest = next(each for each in path.parents if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise BadSettings(f"cannot create {path}: {nearest} is not a folder that this user may write to")


async def _survey(settings: Settings) -> tuple[PrecheckReport, bool]:
    async with ExistingStores.open(settings, real_backends(settings), to_change=False) as stores:
        if settings.join:
            await check_joining(stores, advertised_host(settings))
        was_pulsars = bool(await stores.pulsar_runs())
        is_new = not was_pulsars and (await stores.store.get(paths.ACTIVE_STORAGE)).version == ABSENT
        if is_new:
            await _check_first_storage(settings)
        return await inspect_stores(stores, look_at_ledgers=not is_new), was_pulsars


async def _check_other_stores(settings: Settings, absent: list[Path]) -> None:
    for url in filter(None, (settings.metadata_url, settings.configuration_url)):
        if url.startswith("zk:") or sqlite_path(url) not in absent:
            store = await open_metadata(url, None, settings)
            try:
                if url == settings.metadata_url and (found := await store.get(paths.STORE)).version != ABSENT:
                    check_store_record(found.value, settings)
            finally:
                await store.close()
    if not settings.metadata_url.startswith("zk:") and sqlite_path(settings.metadata_url) in absent:
        await _check_first_storage(settings, absent)


async def _check_first_storage(settings: Settings, new_databases: Sequence[Path] = ()) -> None:
    """A first start registers it, and creates it if it is a folder that is missing or empty."""
    if settings.first_storage_name in RESERVED_NAMES:
        raise BadSettings(
            f"bookieClusterSwitch.currentClusterName: {settings.first_storage_name!r} is a route's name in the admin "
            "API. Choose another"
        )
    if not (uri := configured_uri(settings)):
        raise BadSettings("bookkeeperMetadataServiceUri is not set. Name a folder: file:///abs/dir")
    folder = local_path(uri, "file", "file:///abs/dir") if uri.startswith("file:") else None
    if folder and not os.path.exists(folder):
        _check_creatable(folder)
    elif folder and folder.is_dir() and all(each.name.startswith(_UNSEEN) for each in folder.glob("*")):
        _check_creatable(folder / "ledgers")
    else:
        await (await real_backends(settings).open_storage(uri)).close()
        return
    for path in new_databases:  # A start creates these first.
        is_inside = folder in path.parents and not path.relative_to(folder).parts[0].startswith(_UNSEEN)
        if is_inside or folder.is_relative_to(path):
            raise BadSettings(f"{path} would be in the way of the ledgers in {folder}. Give them a folder of their own")


def _way_back(report: PrecheckReport) -> str:
    if report.remapped:
        return (
            f"No way back to Apache Pulsar yet: it cannot read {counted(report.remapped, 'ledger')} whose stored id "
            "is not the one that clients see."
        )
    if len(clusters := sorted(report.ledgers_by_cluster)) > 1:
        return f"No way back to Apache Pulsar yet: ledgers are on {' and '.join(clusters)}. Evacuate first."
    return f"Apache Pulsar can open this store, with the bookies of storage cluster {clusters[0]!r}."
