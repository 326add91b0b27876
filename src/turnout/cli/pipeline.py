"""`turnout pipeline`. Each command checks what it can before it starts Spark."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from turnout.cli import credentials, pipeline_backups
from turnout.cli.pipeline_setup import JSON, SPARK, TIMEOUT, options, print_result, seconds, spark_on_demand
from turnout.cli.terminal_text import example, plain
from turnout.errors import BadRequest, TurnoutError
from turnout.plurals import counted
from turnout.protocol.names import InvalidName

if TYPE_CHECKING:
    from turnout.pipeline.export import Export, Exported
    from turnout.pipeline.remote.admin_endpoint import Endpoint

_FILE: Final = click.Path(dir_okay=False, path_type=Path)
_FOLDER: Final = click.Path(file_okay=False, path_type=Path)


_COMMON: Final = options(
    click.option("--source", required=True, metavar="ADMIN_URL", help="The cluster to read."),
    click.option("--scope", help="A full topic name, tenant/namespace, or a tenant.  [default: the whole cluster]"),
    click.option(
        "--service-url",
        metavar="URL",
        help="The source's service URL, if the one that it advertises cannot be reached from here.",
    ),
    credentials.options(),
    SPARK,
    TIMEOUT,
    JSON,
)
_TARGET: Final = options(
    click.option("--target-service-url", metavar="URL", help="As --service-url, for the target."),
    credentials.options("target"),
)
_RESUMING: Final = options(
    click.option(
        "--checkpoint",
        required=True,
        type=_FOLDER,
        metavar="DIR",
        help="The folder in which the job records its progress.",
    ),
    click.option("--accept-loss", is_flag=True, help="Go on past messages that were deleted before they were read."),
    click.option("--release", is_flag=True, help="At the end, delete the subscription that keeps unread messages."),
)


def _endpoint(given: dict[str, Any], prefix: str = "") -> "Endpoint":
    from turnout.pipeline.remote.admin_endpoint import Endpoint
    from turnout.pipeline.remote.connection import connect_to_any
    from turnout.pipeline.remote.scope import parse_scope

    login = given[f"{prefix}credentials"]
    endpoint = Endpoint(given["target" if prefix else "source"], given[f"{prefix}service_url"], login, given["timeout"])
    try:
        if given["scope"] is not None:
            parse_scope(given["scope"])
        endpoint.check()
        if endpoint.service_url:
            connect_to_any(endpoint.service_url, login, endpoint.timeout_s).close()
    except (BadRequest, InvalidName) as error:
        raise click.UsageError(str(error)) from None
    return endpoint


def _job_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Those that the mirror and the export share."""
    return {name: given[name] for name in ("scope", "checkpoint", "accept_loss", "release")}


def _subscription_note(subscription: str, is_released: bool) -> list[str]:
    kept = f"The subscription {subscription} keeps newer messages at the source for the next run. --release deletes it."
    return [] if is_released else [kept]


@click.group(epilog=example("pipeline audit --source http://old:8080 --target http://new:8080"))
def pipeline() -> None:
    """Spark jobs over whole topics: audit, mirror, export, backup and restore."""


for _command in (pipeline_backups.backup, pipeline_backups.restore, pipeline_backups.backups):
    pipeline.add_command(_command)


@pipeline.command(
    epilog=example(
        "pipeline audit --source http://old:8080 --target http://new:8080 --scope acme/shop",
        "pipeline audit --source http://localhost:8080 --scope acme --save before.zip",
    )
)
@_COMMON
@click.option("--target", metavar="ADMIN_URL", help="Compare the source with this cluster.")
@click.option("--save", type=_FILE, help="Record a fingerprint of the source.")
@click.option("--against", type=_FILE, help="Compare the source with a fingerprint.")
@click.option("--html", type=_FILE, help="Also write the report as a web page.")
@click.option("--strict", is_flag=True, help="Also fail on what the audit cannot verify.")
@seconds("--wait", 0, 30, "How long replication or a running mirror may take to catch up.")
@_TARGET
def audit(save: Path | None, against: Path | None, html: Path | None, strict: bool, wait: int, **given: Any) -> None:
    """Prove that every message, cursor and schema was kept. Exits with 1 on any difference."""
    if [given["target"], save, against].count(None) != 2:
        raise click.UsageError("give one of --target, --save and --against")
    if given["target"] is None and given["target_service_url"]:
        raise click.UsageError("--target-service-url goes with --target")
    if save and strict:
        raise click.UsageError("--strict goes with --target or --against")
    if html and not os.access(html.absolute().parent, os.W_OK):
        raise click.UsageError(f"cannot write {html}: its folder is missing or read-only")
    with spark_on_demand("audit", given["master"], given["conf"]) as spark:
        source = _endpoint(given)
        target = _endpoint(given, "target_") if given["target"] is not None else source
        from turnout.pipeline.audit import job, presentation

        if save:
            report = job.save_fingerprint(spark, save, source, given["scope"])
        elif against:
            report = job.check_fingerprint(spark, against, source, given["scope"], strict=strict)
        else:
            report = job.compare_clusters(spark, source, target, given["scope"], wait, strict=strict)
    print_result(report, list(presentation.summary(report)), given["as_json"])
    if html:
        try:
            html.write_text(presentation.page(report), "utf-8")
        except OSError as error:
            raise TurnoutError(f"cannot write {html}: {error.strerror}") from None
    sys.exit(0 if report.passed else 1)


@pipeline.command(
    epilog=example("pipeline mirror --source http://old:8080 --target http://new:8080 --checkpoint mirror")
)
@_COMMON
@click.option("--target", required=True, metavar="ADMIN_URL", help="The cluster to write.")
@_RESUMING
@click.option("--continuous", is_flag=True, help="Keep copying until Ctrl-C or SIGTERM.")
@_TARGET
def mirror(continuous: bool, **given: Any) -> None:
    """Copy topics, with their history, schemas and subscriptions, to another cluster."""
    stop = threading.Event()

    def finish(number: int, _: object) -> None:
        click.echo("Copying what has come so far, then stopping. A second signal stops at once.", err=True)
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    with spark_on_demand("mirror", given["master"], given["conf"]) as spark:
        source, target = _endpoint(given), _endpoint(given, "target_")
        from turnout.pipeline.mirror.job import Mirror

        for number in (signal.SIGINT, signal.SIGTERM) if continuous else ():
            signal.signal(number, finish)
        job = Mirror(source=source, target=target, continuous=continuous, stop=stop, **_job_settings(given))
        done = job.run(spark, lambda so_far: click.echo(f"{counted(so_far.entries, 'entry')} copied", err=True))
    line = (
        f"Mirrored {counted(done.entries, 'new entry')} of {counted(done.topics, 'topic')}, and "
        f"{counted(done.subscriptions, 'subscription')}."
    )
    print_result(done, [line, *_subscription_note(done.subscription, given["release"])], given["as_json"])


@pipeline.command(epilog=example("pipeline export --source http://localhost:8080 --output lake --checkpoint export"))
@_COMMON
@click.option("--output", required=True, metavar="PATH", help="A folder, or a URL that Spark can write to.")
@_RESUMING
@click.option("--release-only", is_flag=True, help="Delete the export's subscription now, and export nothing.")
@click.option("--raw", is_flag=True, help="Write values as bytes, whatever their schema.")
@click.option("--bad-rows", metavar="PATH", help="Where rows go that cannot be decoded.  [default: OUTPUT_bad_rows]")
@click.option("--extra-columns", metavar="NAMES", help="Further columns, with commas, such as __tombstone.")
@click.option("--json-aliases", metavar="FIELD=KEY,...", help="The keys that JSON values have for a schema's fields.")
@click.option("--json-bytes", metavar="RULE", help="How JSON values hold bytes: auto, base64 or text.")
@click.option(
    "--json-unknown-fields", metavar="RULE", help="For JSON keys that the schema lacks: auto, fail or ignore."
)
@click.option(
    "--read-compacted/--no-read-compacted",
    default=None,
    help="Start a compacted topic with each key's last value, or read only its log.  [default: both]",
)
@click.option("--read-from-storage", is_flag=True, help="Read sealed ledgers straight from storage.")
@click.option("--storage-config", metavar="FILE", help="The storage's credentials, in the form of broker.conf.")
def export(output: str, release_only: bool, **given: Any) -> None:
    """Write what is new in topics to Parquet, in folders by topic and day."""
    for flag, place in (("--output", output), ("--bad-rows", given["bad_rows"])):
        if place is not None and (not place or ("://" not in place and Path(place).is_file())):
            raise click.UsageError(f"{flag} must be a folder")
    if given["storage_config"] is not None and not given["read_from_storage"]:
        raise click.UsageError("--storage-config goes with --read-from-storage")
    with spark_on_demand("export", given["master"], given["conf"]) as spark:
        job = _export_job(output, given)
        try:
            done = job.release_only() if release_only else job.run(spark)
        except BaseException as error:
            for note in getattr(error, "__notes__", ()):
                click.echo(plain(note), err=True)
            raise
    if release_only:
        lines = [f"Deleted the subscription {done.subscription} from {counted(done.topics, 'topic')}."]
    else:
        lines = [*_export_summary(done, output), *_subscription_note(done.subscription, given["release"])]
    print_result(done, lines, given["as_json"])


def _export_job(output: str, given: dict[str, Any]) -> "Export":
    source = _endpoint(given)
    from turnout.pipeline.decoding.json_rules import JsonRules
    from turnout.pipeline.direct.access import DirectAccess
    from turnout.pipeline.export import Export

    try:
        return Export(
            source=source,
            output=output,
            extra_columns=[name.strip() for name in given["extra_columns"].split(",")]
            if given["extra_columns"]
            else (),
            json_rules=JsonRules.parse(given["json_aliases"], given["json_bytes"], given["json_unknown_fields"]),
            direct=DirectAccess(given["storage_config"] or "") if given["read_from_storage"] else None,
            **{name: given[name] for name in ("raw", "bad_rows", "read_compacted")},
            **_job_settings(given),
        )
    except BadRequest as error:
        raise click.UsageError(str(error)) from None


def _export_summary(done: "Exported", output: str) -> Iterator[str]:
    if done.rows and not done.entries:  # All came from compacted ledgers, whose entries are not counted.
        yield f"Exported {counted(done.rows, 'new row')} of {counted(done.topics, 'topic')} to {output}."
    else:
        yield f"Exported {counted(done.entries, 'new entry')} of {counted(done.topics, 'topic')} to {output}."
        if done.rows != done.entries:
            yield f"The output has {counted(done.rows, 'new row')}."
    if done.bad_rows:
        rows = counted(done.bad_rows, "bad row")
        yield f"Set {rows} aside in {done.bad_rows_path}, each with its raw value and its error."
    for topic, reason in done.unusable_schemas.items():
        yield (
            f"Every row of {topic} is set aside: {reason}. To get its values as bytes, export it separately with --raw."
        )
    for name, count in done.other_subscriptions.items():
        yield (
            f"The subscription {name} of another checkpoint has a backlog on {counted(count, 'partition')}. If that "
            f"export is retired, delete it: turnout admin namespaces unsubscribe TENANT/NAMESPACE -s {name}"
        )
