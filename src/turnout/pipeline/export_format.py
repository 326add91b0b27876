"""The columns that the export writes for each topic, and how a topic's rows are parted into good and bad ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

import pyarrow as pa

from turnout.errors import InvalidSchema
from turnout.pipeline.connector.rows import EXTRA_COLUMNS, HOW_TO_READ_ON, METADATA, RowFormat, columns_of
from turnout.pipeline.decoding.entry_buffer import Entries, Unreadable
from turnout.pipeline.decoding.json_rules import JsonRules
from turnout.pipeline.decoding.values import RAW, ValueDecoder
from turnout.pipeline.remote.compacted_ranges import ReadRange
from turnout.schemas.definition import Schema

FOLDERS: Final = ("pulsar_topic", "publish_date", "export_step")
_ERROR: Final = "__decodeError"
_SOURCES_ADVICE: Final = f". {HOW_TO_READ_ON}"
"""The end of the source's errors, which names options that the export lacks."""
_OF_BAD_ROWS: Final = tuple(EXTRA_COLUMNS.field(name) for name in ("__rawValue", "__schemaVersion", _ERROR))
BAD_COLUMNS: Final = pa.schema([*METADATA, *_OF_BAD_ROWS])
EXTRA_NAMES: Final = tuple(name for name in EXTRA_COLUMNS.names if name != _ERROR)
"""What the output can have besides its usual columns. A row with an error is never in it."""


@dataclass(frozen=True)
class ExportFormat:
    """For one topic. It is made on the driver, and sent to each executor."""

    rows: RowFormat
    """With the columns of the output."""
    unusable: str = ""
    """Why the topic's schema cannot be used. Every row is a bad one then."""

    @classmethod
    def of(cls, schema: Schema, extra: Sequence[str], rules: JsonRules) -> "ExportFormat":
        try:
            kind = ValueDecoder(schema, schema).type
            fields = list(kind) if pa.types.is_struct(kind) else [pa.field("value", kind)]
            added = [*METADATA, *map(EXTRA_COLUMNS.field, extra)]
            if taken := _first_among(fields, [*(each.name for each in added), *FOLDERS]):
                raise InvalidSchema(f"the schema has a field {taken}, which names one of the export's own columns")
            _check_fit_for_parquet(fields)
        except InvalidSchema as error:
            return cls(RowFormat(RAW, columns_of(RAW)), str(error))
        return cls(RowFormat(schema, pa.schema([*fields, *added]), json_rules=rules))

    @property
    def field_names(self) -> set[str]:
        """At any depth."""
        return {each.name for each in _nested(self.rows.columns)}

    def all_rows(self, wanted: ReadRange, groups: Iterable[Entries]) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        """With the output's columns, and whether each row is bad."""
        if own := _first_among(columns_of(self.rows.schema), [each.name for each in _OF_BAD_ROWS]):
            try:
                for batch in self.rows.read(wanted.topic, wanted.home, groups):
                    yield batch, pa.repeat(False, len(batch))
            except Unreadable as error:
                raise Unreadable(
                    f"{str(error).partition(_SOURCES_ADVICE)[0]}. It cannot be set aside, since the schema's field "
                    f"{own} hides a column of bad rows. Export this topic separately with --raw"
                ) from None
            return
        for batch in self._adding([EXTRA_COLUMNS.field(_ERROR)]).read(wanted.topic, wanted.home, groups):
            yield batch.drop_columns(_ERROR), batch[_ERROR].is_valid()

    def bad_rows(self, wanted: ReadRange, groups: Iterable[Entries]) -> Iterator[pa.RecordBatch]:
        """With `BAD_COLUMNS`."""
        for batch in self._adding(_OF_BAD_ROWS).read(wanted.topic, wanted.home, groups):
            errors = batch[_ERROR].fill_null(self.unusable) if self.unusable else batch[_ERROR]
            columns = [errors if name == _ERROR else batch[name] for name in BAD_COLUMNS.names]
            if len(bad := pa.record_batch(columns, schema=BAD_COLUMNS).filter(errors.is_valid())):
                yield bad

    def _adding(self, fields: Iterable[pa.Field]) -> RowFormat:
        own = self.rows.columns
        return replace(self.rows, columns=pa.schema([*own, *(each for each in fields if each.name not in own.names)]))


def _first_among(fields: Iterable[pa.Field], names: Sequence[str]) -> str | None:
    """Spark takes names that differ only in case for the same."""
    return next((each.name for each in fields if each.name.lower() in map(str.lower, names)), None)


def _check_fit_for_parquet(fields: Sequence[pa.Field]) -> None:
    structs = [each for each in _nested(fields) if pa.types.is_struct(each.type)]
    if empty := next((each.name for each in structs if not each.type.num_fields), None):
        raise InvalidSchema(f"the schema's field {empty} is a record without fields, which Parquet cannot hold")
    for siblings in (fields, *(each.type for each in structs)):
        for name, count in Counter(each.name.lower() for each in siblings).items():
            if count > 1:
                raise InvalidSchema(f"the schema has fields {name} that differ only in case, which Spark cannot write")


def _nested(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    for each in fields:
        yield each
        yield from _nested(map(each.type.field, range(each.type.num_fields)))
