"""What executors do in an audit. Many tasks read and describe; then one task for each topic compares."""

import copy
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
import pyarrow as pa

from turnout.errors import NotFound, TurnoutError
from turnout.pipeline.audit.comparison import Comparison
from turnout.pipeline.audit.digest_records import describe, schema_digest
from turnout.pipeline.audit.findings import Difference, TopicResult
from turnout.pipeline.audit.matching import RecordFile
from turnout.pipeline.audit.planning import TopicPair, TopicView
from turnout.pipeline.decoding.messages import Messages, open_entries
from turnout.pipeline.remote.binary_requests import schema_version
from turnout.pipeline.remote.entry_ranges import Extent
from turnout.pipeline.remote.reader import chunk_joiner, read
from turnout.protocol.positions import EARLIEST, Position

Level = Literal["entries", "messages"]
COLUMNS: Final = "number int, side int, kind string, ledger long, entry long, data binary"
"""`kind` is a level, whose data is packed records; or `trimmed`; or `unreadable`, whose data is the reason."""
ORDER: Final = ("number", "side", "ledger", "entry")
_TYPES: Final = {"int": pa.int32(), "long": pa.int64(), "string": pa.string(), "binary": pa.binary()}
_SCHEMA: Final = pa.schema((name, _TYPES[kind]) for name, kind in map(str.split, COLUMNS.split(",")))


def _row(number: int, side: int, kind: str, position: tuple[int, int], data: bytes = b"") -> pa.RecordBatch:
    return pa.record_batch([[number], [side], [kind], [position[0]], [position[1]], [data]], schema=_SCHEMA)


@dataclass(frozen=True)
class LivePart:
    number: int
    """Of its pair of topics."""
    side: int
    extent: Extent
    levels: tuple[Level, ...]
    other_cluster: str | None = None

    def rows(self) -> Iterator[pa.RecordBatch]:
        extent, joiner, trimmed = self.extent, chunk_joiner(self.extent), list[Position]()

        @cache
        def schema_of(version: int) -> int:
            try:
                return schema_digest(schema_version(extent.spans[0].home, extent.topic, version))
            except NotFound:  # Its schema was erased, which leaves it like a message that never had one.
                return 0

        try:
            for entries in read(extent, trimmed.append):
                opened: list[tuple[Level, Iterable[Messages]]] = []
                if "entries" in self.levels:
                    opened.append(("entries", [Messages(entries, whole=True)]))
                if "messages" in self.levels:
                    opened.append(("messages", open_entries(joiner.join(entries))))
                for level, portions in opened:
                    for messages in portions:
                        packed = describe(messages, schema_of, self.other_cluster, whole=level == "entries")
                        yield _row(self.number, self.side, level, messages.entries.position(0), packed)
        except TurnoutError as error:
            yield _row(self.number, self.side, "unreadable", extent.first, str(error).encode(errors="replace"))
        if trimmed:
            yield _row(self.number, self.side, "trimmed", trimmed[-1])


@dataclass(frozen=True)
class SavedPart:
    number: int
    level: Level
    file: str
    """A path, or the name of a file that Spark has shipped."""
    members: Mapping[str, Position]

    def rows(self) -> Iterator[pa.RecordBatch]:
        from pyspark.core.files import SparkFiles

        with zipfile.ZipFile(self.file if Path(self.file).is_absolute() else SparkFiles.get(self.file)) as archive:
            for name, position in self.members.items():
                try:
                    yield _row(self.number, 0, self.level, position, archive.read(name))
                except zipfile.BadZipFile as error:
                    yield _row(self.number, 0, "unreadable", position, f"the fingerprint is damaged: {error}".encode())


def compare(pairs: Mapping[int, TopicPair], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows come in `ORDER`."""
    rows = (batch.slice(at, 1).to_pylist()[0] for batch in batches for at in range(len(batch)))
    for number, own in groupby(rows, lambda row: row["number"]):
        result = msgspec.json.encode(judge(copy.deepcopy(pairs[number]), own))
        yield pa.record_batch({"number": pa.array([number], pa.int32()), "result": [result]})


def judge(pair: TopicPair, rows: Iterable[dict[str, Any]]) -> TopicResult:
    with ExitStack() as files:
        record_files, result = (RecordFile(files), RecordFile(files)), pair.result
        trimmed = [pair.source.trimmed_through or EARLIEST, pair.target.trimmed_through or EARLIEST]
        for row in rows:
            if row["kind"] == "trimmed":
                trimmed[row["side"]] = max(trimmed[row["side"]], Position(row["ledger"], row["entry"]))
            elif row["kind"] == "unreadable":
                detail = f"at the {('source', 'target')[row['side']]}: {row['data'].decode()}"
                result.add(Difference("unreadable", result.topic, detail))
            else:
                record_files[row["side"]].append(row["data"])
        if "unreadable" in result.counts:  # What was read in part would only show false differences.
            return result
        for record_file, after in zip(record_files, trimmed, strict=True):
            record_file.seal(after)
        pair.source, pair.target = after_trimming(pair.source, trimmed[0]), after_trimming(pair.target, trimmed[1])
        return Comparison(pair, *record_files).judge()


def after_trimming(side: TopicView, through: Position) -> TopicView:
    """For trimming that overtook the reading."""
    if through == EARLIEST:
        return side
    return msgspec.structs.replace(side, has_trimmed=True, trimmed_through=through, first_ledger=through.ledger + 1)
