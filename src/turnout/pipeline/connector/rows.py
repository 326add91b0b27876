"""The columns of a topic, and the rows of its entries."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Final

import numpy as np
import pyarrow as pa

from turnout.errors import BadRequest, InvalidSchema, NotFound
from turnout.pipeline.connector.message_columns import EXTRA_COLUMNS, METADATA, message_column
from turnout.pipeline.decoding.arrays import merged, without
from turnout.pipeline.decoding.bulk_protobuf_reader import Flags
from turnout.pipeline.decoding.casts import cast_exactly, missing_fields
from turnout.pipeline.decoding.entry_buffer import Entries, Unreadable
from turnout.pipeline.decoding.faults import Faults, RowFault, shortened
from turnout.pipeline.decoding.json_rules import JsonRules
from turnout.pipeline.decoding.messages import Messages, portions_of
from turnout.pipeline.decoding.values import RAW, ValueDecoder, Values
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.binary_requests import schema_version
from turnout.protocol.names import TopicName
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.schemas.definition import Schema

__all__ = ["EXTRA_COLUMNS", "HOW_TO_READ_ON", "METADATA", "RowFormat", "all_columns_of", "columns_of"]

_AS_BYTES: Final = "Set allowDifferentTopicSchemas (for export: --raw) to read values as bytes"
HOW_TO_READ_ON: Final = (
    "Set mode to PERMISSIVE to read on, with nulls in all fields of such a message. "
    "Or add __decodeError to extraColumns, which also reads on and gives the reason in that column"
)
_ANEW: Final = "If this reads a table that is older than the topic's schema, create the table again"
_ENCRYPTED: Final = "it is encrypted, and the Spark source has no keys to decrypt it"


def columns_of(schema: Schema) -> pa.Schema:
    """Those that a read has by default. A record's fields are spread; any other value is the column `value`."""
    try:
        kind = ValueDecoder(schema, schema).type
    except InvalidSchema as error:
        raise InvalidSchema(f"{error}. {_AS_BYTES}") from None
    fields = list(kind) if pa.types.is_struct(kind) else [pa.field("value", kind)]
    if clashes := [field.name for field in fields if field.name in METADATA.names]:
        raise InvalidSchema(f"the schema has a field {clashes[0]}, which is a column of every topic. {_AS_BYTES}")
    return pa.schema([*fields, *METADATA])


def all_columns_of(schema: Schema) -> pa.Schema:
    """With the extra ones. A record's own field keeps its name."""
    usual = columns_of(schema)
    return pa.schema([*usual, *(each for each in EXTRA_COLUMNS if each.name not in usual.names)])


@dataclass(frozen=True)
class RowFormat:
    """How to turn entries into rows. It is made on the driver, and sent to each executor.

    A value that cannot be given as it was sent is an error. With `null_if_bad` its row has nulls for all of its fields.
    With the column `__decodeError` that is so too, and an entry that cannot be opened becomes one such row.
    """

    schema: Schema
    """The version whose columns every message is read into."""
    columns: pa.Schema
    """Some of `all_columns_of(schema)`, in any order, and of any type that they can be cast to."""
    null_if_bad: bool = False
    times_ms: tuple[int | None, int | None] = (None, None)
    """Keeps what was published from the first, up to but not at the second."""
    json_rules: JsonRules = field(default_factory=JsonRules)

    def __post_init__(self) -> None:
        known = all_columns_of(self.schema)
        for each in self.columns:
            if each.name not in known.names:
                raise BadRequest(f"the topic has no column {each.name!r}. It has: {', '.join(known.names)}. {_ANEW}")
            if missing := next(missing_fields(kind := known.field(each.name).type, each.type, each.name), None):
                raise BadRequest(f"the topic has no field {missing!r}. Its column {each.name!r} is {kind}. {_ANEW}")
            try:
                pa.nulls(1, kind).cast(each.type)
            except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
                raise BadRequest(f"the column {each.name!r} is {kind}, and cannot be read as {each.type}") from None
            except pa.ArrowInvalid:  # The column may not be null, which is a matter for each row.
                continue

    def read(self, topic: TopicName, home: Endpoint, groups: Iterable[Entries]) -> Iterator[pa.RecordBatch]:
        """`home` is asked for the versions of the topic's schema."""
        builder, (first, stop) = _RowBuilder(self, topic, partial(schema_version, home, topic)), self.times_ms
        for entries in groups:
            if first is not None or stop is not None:
                published = entries.headers.number(EntryHeader.PUBLISH_TIME_MS_FIELD_NUMBER)
                entries = entries.pick((published >= (first or 0)) & (stop is None or published < stop))
            for portion in portions_of(entries):
                yield from filter(len, builder.batches(portion))


class _RowBuilder:
    """Makes the rows of one topic, and keeps a decoder for each version of its schema that it has met."""

    def __init__(self, row_format: RowFormat, topic: TopicName, schema_of: Callable[[int], Schema]) -> None:
        self._format, self._topic, self._schema_of = row_format, topic, schema_of
        names, own = row_format.columns.names, set(columns_of(row_format.schema).names) - set(METADATA.names)
        self._fields = [name for name in names if name in own]
        self._reports = "__decodeError" in set(names) - own
        self._decodes = bool(self._fields) or self._reports
        self._needs_values = self._decodes or not {"__rawValue", "__tombstone"}.isdisjoint(names)
        self._latest = self._decoder_for(row_format.schema)
        self._decoder = cache(self._decoder_of_version)

    def batches(self, entries: Entries) -> Iterator[pa.RecordBatch]:
        try:
            batch = self._batch(Messages(entries))
        except Unreadable as error:
            if not self._reports:
                raise
            if len(entries) > 1:
                for half in (slice(len(entries) // 2), slice(len(entries) // 2, None)):
                    yield from self.batches(entries.pick(half))
                return
            batch = self._batch(Messages(entries, whole=True), f"the entry cannot be opened: {error.reason}")
        yield batch

    def _batch(self, messages: Messages, unopened: str = "") -> pa.RecordBatch:
        """Faults in a value void all of its fields. Those of another column void only that."""
        of_values, of_others, count = Faults(), Faults(), len(messages)
        values, is_kept = cache(partial(_values_of, messages)), messages.is_kept
        is_encrypted = messages.entries.headers.has(EntryHeader.ENCRYPTION_KEYS_FIELD_NUMBER)
        if self._needs_values and not self._reports and is_encrypted.any():
            raise messages.entries.unreadable(int(is_encrypted.argmax()), _ENCRYPTED)
        is_opaque = is_encrypted[messages.owner] | bool(unopened)
        of_values.by_row = dict.fromkeys(
            np.flatnonzero(is_opaque & self._reports).tolist(), RowFault(unopened or _ENCRYPTED)
        )
        decoded = self._decoded(messages, values(), is_kept & ~is_opaque, of_values) if self._decodes else {}
        columns = {}
        for each in self._format.columns:
            if each.name in self._fields:
                columns[each.name] = _cast(decoded[each.name], each, of_values)
            elif each.name != "__decodeError":
                columns[each.name] = _cast(
                    message_column(each.name, self._topic, messages, values, of_others), each, of_others
                )
        faults = {row: fault for row, fault in (of_others.by_row | of_values.by_row).items() if is_kept[row]}
        if faults and not (self._reports or self._format.null_if_bad):
            raise _unreadable(messages, min(faults), faults[min(faults)])
        if of_values.by_row:
            is_bad = of_values.flags(count)
            columns |= {name: without(columns[name], is_bad) for name in self._fields}
        if self._reports:
            reasons = pa.array([faults[row].reason for row in sorted(faults)], pa.string())
            columns["__decodeError"] = merged(pa.string(), count, [(np.array(sorted(faults), np.int64), reasons)])
        batch = pa.RecordBatch.from_arrays(
            [columns[name] for name in self._format.columns.names], schema=self._format.columns
        )
        return batch if is_kept.all() else batch.filter(is_kept)

    def _decoded(self, messages: Messages, values: Values, is_wanted: Flags, faults: Faults) -> dict[str, pa.Array]:
        versions, parts = messages.schema_versions(), []
        for version in np.unique(versions).tolist():
            rows = np.flatnonzero((versions == version)[messages.owner] & is_wanted)
            if isinstance(decoder := self._decoder(version), str):
                faults.add(rows, "", decoder)
            elif len(rows):
                parts.append(
                    (rows, decoder.decode(values if len(rows) == len(messages) else values.pick(rows), rows, faults))
                )
        decoded = merged(self._latest.type, len(messages), parts)
        if pa.types.is_struct(decoded.type):
            return dict(zip((each.name for each in decoded.type), decoded.flatten(), strict=True))
        return {"value": decoded}

    def _decoder_for(self, writer: Schema) -> ValueDecoder:
        """A read that asks only for errors gets those of all fields."""
        return ValueDecoder(writer, self._format.schema, self._fields or None, self._format.json_rules)

    def _decoder_of_version(self, version: int) -> ValueDecoder | str:
        """Or why there is none. A message that names no version is taken to have the latest."""
        try:
            return (
                self._latest
                if version < 0 or self._format.schema == RAW
                else self._decoder_for(self._schema_of(version))
            )
        except (InvalidSchema, NotFound) as error:
            return f"has version {version} of the schema, which cannot be used ({error})"


def _values_of(messages: Messages) -> Values:
    spans, is_null = messages.values, messages.number("value_is_null") != 0
    is_deletion = (spans.start == spans.stop) & messages.has("key")
    return Values(messages.data, spans, is_null, is_null | is_deletion, messages.keys)


def _cast(values: pa.Array, wanted: pa.Field, faults: Faults) -> pa.Array:
    """To the type that the user's own schema or table has."""
    if values.type == wanted.type:
        return values

    def explain(value: pa.Scalar) -> str:
        return f"holds {shortened(str(value))}, which cannot be read as {wanted.type}"

    return faults.converted(
        partial(cast_exactly, wanted=wanted.type), values, np.arange(len(values)), wanted.name, wanted.type, explain
    )


def _unreadable(messages: Messages, row: int, fault: RowFault) -> Unreadable:
    which = f"at batch index {index}, " if (index := messages.batch_index[row]) >= 0 else ""
    sentences = f"{which}{fault.reason}", fault.cure, HOW_TO_READ_ON
    return messages.entries.unreadable(int(messages.owner[row]), ". ".join(filter(None, sentences)))
