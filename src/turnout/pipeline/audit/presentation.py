"""A report as lines for a terminal, and as one HTML file that needs nothing else."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from html import escape
from typing import Final, TypeVar

from turnout.pipeline.audit.findings import AuditReport, Difference, Kind, TopicResult, field_words
from turnout.plurals import counted

T = TypeVar("T")
_OF_ONE: Final = {
    "messages match": "message matches",
    "keys match": "key matches",
    "stay on the drained source": "stays on the drained source",
}
_SHOWN_LINES: Final = 20
_WORDS: Final[dict[Kind, str]] = {"outOfOrder": "out of order", "unverified": "not verified"}
_TOPIC_COLUMNS: Final[dict[str, Callable[[TopicResult], object]]] = {
    "Topic": lambda r: r.topic,
    "Result": lambda r: _counted(r.counts) or ("not verified in full" if r.unverified else "same"),
    "Relation": lambda r: r.relation,
    "Matched by": lambda r: r.matched_by,
    "Source": lambda r: r.source_messages,
    "Target": lambda r: r.target_messages,
    "Matched": lambda r: r.matched,
    "Keys matched": lambda r: r.matched_keys,
    "Trimmed": lambda r: r.trimmed,
    "Consumed or expired": lambda r: r.consumed_or_expired,
    "Newer": lambda r: r.newer,
    "Not due": lambda r: r.not_due,
}
_DIFFERENCE_COLUMNS: Final[dict[str, Callable[[Difference], object]]] = {
    "Kind": lambda d: _WORDS.get(d.kind, d.kind),
    "What": lambda d: d.detail,
    "Field": lambda d: field_words(d.fields),
    "Producer": lambda d: d.producer,
    "Sequence id": lambda d: None if d.sequence_id is None else str(d.sequence_id),
    "Id at the source": lambda d: d.source_id,
    "Id at the target": lambda d: d.target_id,
}
_STYLE: Final = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; --good: #1a7f37; --bad: #d1242f }
body { max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
h1 { border-left: .4rem solid var(--good); padding-left: .8rem } h1.failed { border-color: var(--bad) }
h1.inconclusive { border-color: #bf8700 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem } dt { opacity: .7 } dd { margin: 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
td, dd, h3 { overflow-wrap: anywhere } .number { text-align: right; white-space: nowrap }
tr.bad td:nth-child(2) { color: var(--bad); font-weight: 600 }
"""


def _counted(counts: Mapping[Kind, int]) -> str:
    return ", ".join(f"{count:,} {_WORDS.get(kind, kind)}" for kind, count in counts.items())


def verdict(report: AuditReport) -> str:
    topics = counted(len(report.topics), "topic")
    if not report.passed:
        failed = sum(bool(result.counts) for result in report.topics)
        return f"Failed: {_counted(report.counts)}, in {failed:,} of {topics}"
    if report.target is None:
        compacted = sum(result.source_compacted for result in report.topics)
        besides = f", and {compacted:,} that compaction has kept," * bool(compacted)
        return (
            f"Saved: {counted(sum(result.source_messages for result in report.topics), 'message')}{besides} in {topics}"
        )
    totals = {
        "messages match": sum(result.matched for result in report.topics),
        "keys match": sum(result.matched_keys for result in report.topics),
        "stay on the drained source": sum(each.source_messages for each in report.topics if each.relation == "drain"),
        "trimmed": sum(result.trimmed for result in report.topics),
        "consumed or expired": sum(result.consumed_or_expired for result in report.topics),
        "newer": sum(result.newer for result in report.topics),
        "not due": sum(result.not_due for result in report.topics),
    }
    shown = [
        f"{count:,} {_OF_ONE.get(what, what) if count == 1 else what}"
        for what, count in totals.items()
        if count or what == "messages match"
    ]
    found = f"{', '.join(shown)}, in {topics}"
    if report.unverified:
        doubts = f"{counted(report.unverified, 'thing')} could not be verified and may be a loss"
        return f"Inconclusive: {doubts}, which --strict would fail. No difference was found: {found}"
    return f"Passed: {found}"


def _has_remarks(result: TopicResult) -> bool:
    return bool(result.counts or result.unverified or result.notes)


def _line(difference: Difference) -> str:
    named = (
        ("producer", difference.producer and repr(difference.producer)),
        ("sequence id", difference.sequence_id),
        ("source", difference.source_id),
        ("target", difference.target_id),
    )
    which = ", ".join(f"{name} {value}" for name, value in named if value is not None)
    return f"  {_WORDS.get(difference.kind, difference.kind)}: {difference.detail}" + (f" ({which})" if which else "")


def summary(report: AuditReport) -> Iterator[str]:
    for result in report.topics:
        if _has_remarks(result):
            yield f"{result.topic}: {_counted(result.counts) or 'no difference' + ' found' * bool(result.unverified)}"
            yield from map(_line, result.differences[:_SHOWN_LINES])
            if len(result.differences) > _SHOWN_LINES:
                yield "  ... --json and --html list more"
            yield from map(_line, result.unverified)
            yield from (f"  note: {note}" for note in result.notes)
    yield verdict(report)


def _table(columns: Mapping[str, Callable[[T], object]], items: Iterable[T], is_bad: Callable[[T], object]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, int):
            return f'<td class="number">{value:,}</td>'
        return f"<td>{escape(str(value)) if value is not None else ''}</td>"

    rows = (("bad" if is_bad(item) else "", "".join(cell(read(item)) for read in columns.values())) for item in items)
    body = "".join(f'<tr class="{style}">{cells}</tr>\n' for style, cells in rows)
    head = "".join(f"<th>{name}</th>" for name in columns)
    return f"<table><thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table>"


def _details(result: TopicResult) -> str:
    notes = "".join(f"<p>Note: {escape(note)}</p>" for note in result.notes)
    doubts = "".join(f"<p>Not verified: {escape(each.detail)}</p>" for each in result.unverified)
    listed, table = len(result.differences), _table(_DIFFERENCE_COLUMNS, result.differences, lambda _: False)
    found = f"<p>{escape(_counted(result.counts))}; {listed:,} listed.</p>{table}" if listed else ""
    return f"<h3>{escape(result.topic)}</h3>{found}{doubts}{notes}\n"


def page(report: AuditReport) -> str:
    facts = {
        "Source": report.source,
        "Target": report.target or "a new fingerprint",
        "Scope": report.scope or "the whole cluster",
        "Started": report.started_at,
        "Took": f"{report.seconds:.1f} s",
    }
    failed_first = sorted(report.topics, key=lambda result: (not result.counts, not result.unverified))
    details = "".join(_details(result) for result in report.topics if _has_remarks(result))
    outcome = "failed" if not report.passed else "inconclusive" if report.unverified else "passed"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Turnout audit: {outcome}</title><style>{_STYLE}</style></head><body>
<h1 class="{outcome}">{escape(verdict(report))}</h1>
<dl>{"".join(f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in facts.items())}</dl>
<h2>Messages in each topic</h2>{_table(_TOPIC_COLUMNS, failed_first, lambda result: result.counts)}
{details and f"<h2>Differences and notes</h2>{details}"}</body></html>
"""
