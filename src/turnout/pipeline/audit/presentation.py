"""A report as lines for a terminal, and as one HTML file that needs nothing else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Final

from turnout.pipeline.audit.findings import AuditReport, Difference, Kind, TopicResult

_SHOWN_LINES: Final = 20
_WORDS: Final[dict[Kind, str]] = {"outOfOrder": "out of order"}
_STYLE: Final = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; --good: #1a7f37; --bad: #d1242f }
body { max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
h1 { border-left: .4rem solid var(--good); padding-left: .8rem } h1.bad { border-color: var(--bad) }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem } dt { opacity: .7 } dd { margin: 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
td, dd, h3 { overflow-wrap: anywhere } .number { text-align: right; white-space: nowrap }
tr.bad td:nth-child(2) { color: var(--bad); font-weight: 600 }
"""


def _counted(counts: Mapping[Kind, int]) -> str:
    return ", ".join(f"{count:,} {_WORDS.get(kind, kind)}" for kind, count in counts.items())


def verdict(report: AuditReport) -> str:
    topics = f"{len(report.topics):,} topic{'s' * (len(report.topics) != 1)}"
    if not report.passed:
        failed = sum(bool(result.counts) for result in report.topics)
        return f"Failed: {_counted(report.counts)}, in {failed:,} of {topics}"
    if report.target is None:
        return f"Saved: {sum(result.source_messages for result in report.topics):,} messages in {topics}"
    totals = {
        "messages match": sum(result.matched for result in report.topics),
        "stay on the drained source": sum(each.source_messages for each in report.topics if each.relation == "drain"),
        "trimmed": sum(result.trimmed for result in report.topics),
        "newer": sum(result.newer for result in report.topics),
        "not due": sum(result.not_due for result in report.topics),
    }
    shown = [f"{count:,} {what}" for what, count in totals.items() if count or what == "messages match"]
    return f"Passed: {', '.join(shown)}, in {topics}"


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
        if result.counts or result.notes:
            yield f"{result.topic}: {_counted(result.counts) or 'no difference'}"
            yield from map(_line, result.differences[:_SHOWN_LINES])
            if len(result.differences) > _SHOWN_LINES:
                yield "  ... --json and --html list more"
            yield from (f"  note: {note}" for note in result.notes)
    yield verdict(report)


def _table(heading: Sequence[str], rows: Iterable[tuple[bool, Sequence[object]]]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, int):
            return f'<td class="number">{value:,}</td>'
        return f"<td>{escape(str(value)) if value is not None else ''}</td>"

    body = "".join(f'<tr class="{"bad" * is_bad}">{"".join(map(cell, row))}</tr>\n' for is_bad, row in rows)
    head = "".join(f"<th>{name}</th>" for name in heading)
    return f"<table><thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table>"


def _details(result: TopicResult) -> str:
    heading = ("Kind", "What", "Producer", "Sequence id", "Id at the source", "Id at the target")
    rows = [
        (
            False,
            (
                _WORDS.get(d.kind, d.kind),
                d.detail,
                d.producer,
                None if d.sequence_id is None else str(d.sequence_id),
                d.source_id,
                d.target_id,
            ),
        )
        for d in result.differences
    ]
    notes = "".join(f"<p>Note: {escape(note)}</p>" for note in result.notes)
    counted = f"<p>{escape(_counted(result.counts))}; {len(rows):,} listed.</p>{_table(heading, rows)}" if rows else ""
    return f"<h3>{escape(result.topic)}</h3>{counted}{notes}\n"


def page(report: AuditReport) -> str:
    facts = {
        "Source": report.source,
        "Target": report.target or "a new fingerprint",
        "Scope": report.scope or "the whole cluster",
        "Started": report.started_at,
        "Took": f"{report.seconds:.1f} s",
    }
    heading = (
        "Topic",
        "Result",
        "Relation",
        "Matched by",
        "Source",
        "Target",
        "Matched",
        "Trimmed",
        "Newer",
        "Not due",
    )
    rows = [
        (
            bool(r.counts),
            (
                r.topic,
                _counted(r.counts) or "same",
                r.relation,
                r.matched_by,
                r.source_messages,
                r.target_messages,
                r.matched,
                r.trimmed,
                r.newer,
                r.not_due,
            ),
        )
        for r in sorted(report.topics, key=lambda result: not result.counts)
    ]
    details = "".join(_details(result) for result in report.topics if result.counts or result.notes)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Turnout audit: {"passed" if report.passed else "failed"}</title><style>{_STYLE}</style></head><body>
<h1 class="{"bad" * (not report.passed)}">{escape(verdict(report))}</h1>
<dl>{"".join(f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in facts.items())}</dl>
<h2>Messages in each topic</h2>{_table(heading, rows)}
{details and f"<h2>Differences and notes</h2>{details}"}</body></html>
"""
