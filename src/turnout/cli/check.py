"""`turnout broker --check`."""

import asyncio
from typing import Final

import click

from turnout.cli.text import one_line
from turnout.model.locations import local_path
from turnout.model.settings import Settings
from turnout.moves.takeover.site import Site
from turnout.moves.takeover.survey import Report, survey

_COUNTED: Final = ("tenants", "namespaces", "partitioned topics", "topics", "subscriptions", "schema versions")


def print_check(settings: Settings) -> bool:
    """Prints what a broker would and could not serve. Returns whether it could serve everything."""
    for url in filter(None, (settings.metadata_url, settings.configuration_url)):
        if url.startswith("sqlite:") and not (path := local_path(url, "sqlite", "sqlite:///abs/path.db")).exists():
            click.echo(one_line(f"{path} does not exist. A broker would create it, and start empty."))
            return True
    report, was_pulsars = asyncio.run(_survey(settings))
    click.echo("Would serve:")
    for name, count in [*((name, report.counts[name]) for name in _COUNTED), ("ledgers", report.homes.total())]:
        click.echo(f"  {count:>8}  {name}")
    if was_pulsars and report.homes:
        click.echo(one_line(_way_back(report)))
    click.echo("Could not serve:" if report.findings else "Found nothing that it could not serve.")
    for finding in report.findings:
        click.echo(f"  {one_line(str(finding))}")
    return not report.findings


async def _survey(settings: Settings) -> tuple[Report, bool]:
    async with Site.open(settings, to_change=False) as site:
        return await survey(site, look_at_ledgers=True), bool(await site.pulsar_runs())


def _way_back(report: Report) -> str:
    if report.remapped:
        return f"No way back to Apache Pulsar yet: {report.remapped} ledgers are stored under other ids."
    if len(report.homes) > 1:
        return f"No way back to Apache Pulsar yet: ledgers are on {' and '.join(sorted(report.homes))}. Evacuate first."
    return f"Apache Pulsar can open this store, with the bookies of storage cluster {next(iter(report.homes))!r}."
