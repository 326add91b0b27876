"""What a read's options say about its columns, and about how values are decoded."""

import pyarrow as pa

from turnout.errors import BadRequest
from turnout.pipeline.connector.options import Options
from turnout.pipeline.connector.rows import EXTRA_COLUMNS, RowFormat, all_columns_of, columns_of
from turnout.pipeline.decoding.arrays import field_names
from turnout.pipeline.decoding.json_rules import JsonRules
from turnout.schemas.definition import Schema


class ReadFormat:
    """Made before the cluster is asked anything, so that a wrong option fails at once."""

    def __init__(self, options: Options) -> None:
        self._names, self._extra = (_names(options.text(each)) for each in ("columns", "extraColumns"))
        if unknown := [name for name in self._extra or () if name not in EXTRA_COLUMNS.names]:
            raise BadRequest(f"extraColumns names {unknown[0]!r}. It takes: {', '.join(EXTRA_COLUMNS.names)}")
        self._null_if_bad = options.choice("mode", ("FAILFAST", "PERMISSIVE"), "FAILFAST") == "PERMISSIVE"
        self._is_strict = bool(options.text("mode")) and not self._null_if_bad
        self._rules = JsonRules.parse(*map(options.text, ("jsonAliases", "jsonBytes", "jsonUnknownFields")))

    def columns(self, schema: Schema) -> pa.Schema:
        every, usual = all_columns_of(schema), columns_of(schema).names
        if unknown := [name for name in self._names or () if name not in every.names]:
            raise BadRequest(f"columns names {unknown[0]!r}. The topic has: {', '.join(every.names)}")
        if clashes := [name for name in self._extra or () if name in usual]:
            raise BadRequest(f"extraColumns names {clashes[0]}, and the topic's schema has a field of that name")
        if unknown := sorted(self._rules.aliases.keys() - set(field_names(pa.struct(every)))):
            raise BadRequest(f"jsonAliases names the field {unknown[0]!r}, which the topic's schema does not have")
        return pa.schema([every.field(name) for name in dict.fromkeys([*(self._names or usual), *(self._extra or ())])])

    def rows(self, schema: Schema, columns: pa.Schema, times_ms: tuple[int | None, int | None]) -> RowFormat:
        if self._is_strict and "__decodeError" in set(columns.names) - set(columns_of(schema).names):
            raise BadRequest(
                "with the column __decodeError a read goes on after a bad value, and with mode FAILFAST it stops "
                "there. Leave one of them out"
            )
        return RowFormat(schema, columns, self._null_if_bad, times_ms, self._rules)


def _names(given: str | None) -> list[str] | None:
    return None if given is None else [name.strip() for name in given.split(",")]
