"""`turnout pipeline backup`, `restore` and `backups`. Each checks what it can before it starts Spark."""

import asyncio
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Final

import click
import msgspec

from turnout.amounts import size
from turnout.cli import credentials, flag_types
from turnout.cli.pipeline_setup import JSON, SPARK, TIMEOUT, options, print_result, spark_on_demand
from turnout.cli.terminal_text import example, plain, table
from turnout.errors import BadRequest
from turnout.model.archives import checked_url
from turnout.model.backups import BackupManifest, check_backup_id
from turnout.model.migration_types import Scope
from turnout.plurals import counted
from turnout.protocol.names import InvalidName

if TYPE_CHECKING:
    from turnout.pipeline.backup.environment import AdminCalls, BackupEnvironment
    from turnout.pipeline.backup.restore import Restored

_CONCURRENCY: Final = 16
_MAX_LISTED: Final = 20


def _checked(check: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(_: click.Context, __: click.Parameter, given: str | tuple[str, ...] | None) -> object:
        try:
            return None if given is None else check(given) if isinstance(given, str) else list(map(check, given))
        except (BadRequest, InvalidName) as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _parse_scope(text: str) -> Scope:
    if not text:  # An unset variable in a script must not mean the whole cluster.
        raise BadRequest("it is empty. Leave it out for the whole cluster")
    if (topic := (scope := Scope.parse(text)).topic) and not topic.persistent:
        raise BadRequest(f"{topic} is non-persistent, and so stores nothing")
    return scope


def _location(flag: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    forms = "s3://bucket/prefix, gs://..., az://... or file:///abs/dir"
    return click.option(
        flag, "url", required=True, metavar="URL", callback=_checked(checked_url), help=f"{help}: {forms}."
    )


_AT: Final = _location("--at", "Where the backups are")
_SCOPE: Final = click.option(
    "--scope",
    callback=_checked(_parse_scope),
    help="A full topic name, tenant/namespace, or a tenant.  [default: everything]",
)
_TASKS: Final = options(
    SPARK,
    click.option(
        "--concurrency",
        type=click.IntRange(1, 4096),
        default=_CONCURRENCY,
        show_default=True,
        help="The most Spark tasks at once.",
    ),
    click.option("--max-rate", type=flag_types.BYTES, help="The most bytes to copy in a second, such as 50M."),
)


class _Listing(msgspec.Struct):
    backups: list[BackupManifest]
    unreadable: dict[str, str]


@contextmanager
def _environment(name: str, given: dict[str, Any]) -> Iterator["BackupEnvironment"]:
    from turnout.pipeline.backup.spark_environment import LIGHT_JVM, spark_environment

    if given.get("max_rate") == 0:
        raise click.UsageError("a --max-rate of 0 would never finish. Leave it out for no limit")
    master = given.get("master", "local")
    # Any other master's JVM may be running already, or have options of its own.
    defaults = [f"{key}={value}" for key, value in LIGHT_JVM.items() if master.startswith("local")]
    with spark_on_demand(name, master, [*defaults, *given.get("conf", ())]) as spark:
        yield spark_environment(
            spark,
            master,
            lambda line: click.echo(plain(line), err=True),
            concurrency=given.get("concurrency", _CONCURRENCY),
            storage_config=given.get("storage_config") or "",
            max_bytes_per_second=given.get("max_rate"),
        )


@contextmanager
def _if_interrupted(advice: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo(advice, err=True)
        raise


def _admin(url: str, given: dict[str, Any]) -> "AdminCalls":
    from turnout.pipeline.backup.spark_environment import admin_calls
    from turnout.pipeline.remote.admin_endpoint import Endpoint

    endpoint = Endpoint(url, None, given["credentials"], given["timeout"])
    try:
        endpoint.check()
    except BadRequest as error:
        raise click.UsageError(str(error)) from None
    return admin_calls(endpoint)


def _time(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _first_few(lines: list[str]) -> list[str]:
    more = [f"Add --json to list the other {len(lines) - _MAX_LISTED:,}."] if len(lines) > _MAX_LISTED else []
    return [*lines[:_MAX_LISTED], *more]


@click.command(epilog=example("pipeline backup --source http://localhost:8080 --to s3://vault/east"))
@click.option("--source", required=True, metavar="ADMIN_URL", help="The cluster to back up.")
@_SCOPE
@_location("--to", "Where the backups are kept")
@click.option(
    "--reread", is_flag=True, help="Also compare the ledgers that are there already, and replace damaged ones."
)
@click.option("--storage-config", metavar="FILE", help="The storage's credentials, in the form of broker.conf.")
@options(credentials.options(), _TASKS, TIMEOUT, JSON)
def backup(source: str, scope: Scope | None, url: str, reread: bool, **given: Any) -> None:
    """Back up topics while they are in use, copying only new ledgers. Exits with 1 if any topic is missing."""
    from turnout.pipeline.backup.job import BackupJob

    advice = "The backup was interrupted. Run it again, and it uses the ledgers that have been copied so far."
    with _if_interrupted(advice), _environment("backup", given) as environment:
        done = asyncio.run(BackupJob(environment, _admin(source, given), scope or Scope(""), rereads=reread).run(url))
    held = f"{counted(done.ledgers, 'ledger')} ({size(done.size_bytes)})"
    lines = [
        f"Backup {done.id} holds {counted(done.topics, 'topic')} in {held}.",
        f"It copied {counted(done.copied_ledgers, 'ledger')} ({size(done.copied_bytes)}) that {url} did not have.",
        *_first_few(
            [f"{topic} is served by cluster {other!r}, so back it up there." for topic, other in done.moved.items()]
        ),
        *([f"It is incomplete, and lacks {counted(len(done.missing), 'topic')}:"] if done.missing else []),
        *_first_few([f"{topic}: {reason}" for topic, reason in done.missing.items()]),
    ]
    print_result(done, lines, given["as_json"])
    sys.exit(1 if done.missing else 0)


@click.command(epilog=example("pipeline restore --from s3://vault/east --target http://localhost:8080 --wait"))
@_location("--from", "Where the backups are")
@click.option("--target", required=True, metavar="ADMIN_URL", help="The cluster that is to serve the topics.")
@click.option(
    "--backup",
    "backup_id",
    metavar="ID",
    callback=_checked(check_backup_id),
    help="Which backup.  [default: the latest that has anything in the scope]",
)
@_SCOPE
@click.option("--wait", is_flag=True, help="Return only when the cluster no longer needs the backup.")
@click.option(
    "--replicate",
    is_flag=True,
    help="Let the topics replicate to other clusters again. Leave it out when you only test a restore.",
)
@click.option("--skip-existing", is_flag=True, help="Leave out the topics that the cluster has, instead of refusing.")
@click.option("--dry-run", is_flag=True, help="Check everything, and change nothing.")
@options(credentials.options(), TIMEOUT, JSON)
def restore(url: str, target: str, backup_id: str | None, scope: Scope | None, wait: bool, **given: Any) -> None:
    """Bring a backup's topics into a cluster that lacks them. They are served at once, while it copies them in."""
    from turnout.pipeline.backup.restore import RestoreOptions, restore_backup, wait_until_copied

    if wait and given["dry_run"]:
        raise click.UsageError("give --wait or --dry-run, not both")
    wanted = RestoreOptions(scope or Scope(""), backup_id, given["replicate"], given["skip_existing"], given["dry_run"])
    with _environment("restore", given) as environment:
        done = asyncio.run(restore_backup(environment, admin := _admin(target, given), url, wanted))
        for line in [] if given["as_json"] else _restore_lines(done, given["dry_run"]):
            click.echo(plain(line))
        check = f"`turnout admin --admin-url {shlex.quote(target)} backups status`"
        lines = [f"The cluster still reads from {url}. Keep it until {check} says DONE."]
        if given["dry_run"]:
            lines = ["This was a dry run, so nothing was changed."]
        if wait and not done.is_partial:
            status = asyncio.run(wait_until_copied(environment, admin, done.location_identity))
            done, lines = msgspec.structs.replace(done, status=status), [f"The cluster no longer needs {url}."]
    if failures := done.status.failures if done.status else []:
        lines = [
            f"The cluster still needs {url}, since it could not copy every ledger in:",
            *_first_few(failures),
            "Fix the cause and run this again. To give up on a ledger, use `turnout admin bookie-clusters skip`.",
        ]
    print_result(done, lines, given["as_json"])
    sys.exit(1 if done.failed or failures else 0)


def _restore_lines(done: "Restored", is_dry_run: bool) -> Iterator[str]:
    yield f"Backup {done.backup} was taken of cluster {done.cluster!r} at {_time(done.started_at_ms)}."
    amount = f"{counted(len(done.topics), 'topic')} ({size(done.size_bytes)})"
    yield f"{amount} would be restored from it." if is_dry_run else f"Restored {amount}, which can be used now."
    yield from _first_few([f"{topic} exists in the cluster, and is left as it is." for topic in done.existing])
    yield from _first_few(done.notes)
    left_out = "would not be restored" if is_dry_run else "is not restored"
    yield from _first_few([f"{topic} {left_out}: {reason}" for topic, reason in done.failed.items()])


@click.group(epilog=example("pipeline backups list --at s3://vault/east"))
def backups() -> None:
    """Look after the backups at one location. None of these needs a cluster."""


@backups.command("list", epilog=example("pipeline backups list --at s3://vault/east"))
@options(_AT, JSON)
def list_backups(url: str, **given: Any) -> None:
    """List the backups, oldest first. Exits with 1 if one cannot be read."""
    from turnout.pipeline.backup.location import BackupListing, BackupLocation

    async def read() -> BackupListing:
        return await (await BackupLocation.open(environment.open_objects, url)).listing()

    with _environment("backups", given) as environment:
        found = _Listing(*asyncio.run(read()))
    rows = [
        [
            *(it.id, _time(it.started_at_ms), it.cluster, it.scope or "(all)", it.topics),
            *(size(it.size_bytes), size(it.copied_bytes)),
            f"lacks {counted(len(it.missing), 'topic')}" if it.missing else "complete",
        ]
        for it in found.backups
    ]
    heading = ("ID", "TAKEN", "CLUSTER", "SCOPE", "TOPICS", "SIZE", "COPIED", "STATE")
    lines = [*table(heading, rows), *(f"Backup {name} cannot be read: {why}" for name, why in found.unreadable.items())]
    print_result(found, lines, given["as_json"])
    sys.exit(1 if found.unreadable else 0)


@backups.command(epilog=example("pipeline backups verify --at s3://vault/east"))
@_AT
@click.option("--backup", "backup_id", metavar="ID", callback=_checked(check_backup_id), help="Only this one.")
@options(_TASKS, JSON)
def verify(url: str, backup_id: str | None, **given: Any) -> None:
    """Read every object of the backups, and check its checksums. Exits with 1 on any damage."""
    from turnout.pipeline.backup.verify import verify_backups

    with _environment("backups verify", given) as environment:
        done = asyncio.run(verify_backups(environment, url, backup_id))
    checked = (
        f"{counted(len(done.backups), 'backup')}, with {counted(done.ledgers, 'ledger')} ({size(done.size_bytes)})"
    )
    faults = [
        f"{', '.join(it.backups)}: {f'ledger {it.ledger_id} of {it.topic}: ' if it.topic else ''}{it.reason}"
        for it in done.faults
    ]
    cure = "If the cluster still has those ledgers, `turnout pipeline backup --reread` copies them anew."
    lines = [
        f"Checked {checked}, and found {counted(len(faults), 'fault') if faults else 'no fault'}.",
        *_first_few(faults),
    ]
    print_result(done, [*lines, cure] if any(it.topic for it in done.faults) else lines, given["as_json"])
    sys.exit(1 if faults else 0)


@backups.command(epilog=example("pipeline backups prune --at s3://vault/east --keep 7"))
@_AT
@click.option(
    "--keep", type=click.IntRange(1), metavar="N", help="How many complete backups of each cluster and scope stay."
)
@click.option(
    "--backup",
    "named",
    multiple=True,
    metavar="ID",
    callback=_checked(check_backup_id),
    help="Delete this one. Repeat it for more.",
)
@click.option(
    "--in-use-by", multiple=True, metavar="ADMIN_URL", help="Keep the backups that this cluster is still restoring."
)
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and delete nothing.")
@options(credentials.options(), TIMEOUT, JSON)
def prune(
    url: str, keep: int | None, named: list[str], in_use_by: tuple[str, ...], dry_run: bool, **given: Any
) -> None:
    """Delete old backups, and the ledgers that no other backup needs."""
    from turnout.pipeline.backup.prune import prune_backups

    if not (keep or named):
        raise click.UsageError("give --keep, or --backup to delete one by its id")
    with _environment("backups prune", given) as environment:
        users = [_admin(each, given) for each in in_use_by]
        done = asyncio.run(prune_backups(environment, url, keep=keep, named=named, users=users, is_dry_run=dry_run))
    verb, ledgers = (
        "Would delete" if dry_run else "Deleted",
        f"{counted(done.ledgers, 'ledger')} ({size(done.size_bytes)})",
    )
    lines = [
        *(f"{verb} backup {each}." for each in done.deleted),
        *(f"Backup {each} is kept, since a cluster is still restoring it." for each in done.in_use),
        f"{verb} {ledgers} that no other backup needs. That leaves {counted(len(done.kept), 'backup')}.",
    ]
    print_result(done, lines, given["as_json"])
