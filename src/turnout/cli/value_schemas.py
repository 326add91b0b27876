"""`--value-schema`: the schema that a producer declares, and how its messages are checked and encoded."""

import io
import json
from dataclasses import dataclass
from typing import Any, Final

import click

from turnout.cli.flag_types import ValueType


@dataclass(frozen=True)
class ValueSchema:
    kind: str
    definition: Any = None

    def encode(self, body: bytes) -> bytes:
        """A message for a JSON or Avro schema is given as JSON."""
        if self.kind == "bytes":
            return body
        import fastavro

        try:
            text = body.decode()
            if self.kind == "string":
                return body
            encoded, record = io.BytesIO(), json.loads(text)
            fastavro.validate(record, self.definition)
            fastavro.schemaless_writer(encoded, self.definition, record)
        except (ValueError, fastavro.validation.ValidationError) as error:
            is_split = isinstance(error, json.JSONDecodeError)
            hint = ". Commas separate messages unless you add --separator ''" if is_split else ""
            raise click.UsageError(f"a message does not fit the {self.kind} schema: {error}{hint}") from None
        return encoded.getvalue() if self.kind == "avro" else body

    def for_client(self) -> Any:
        import pulsar

        class Declared(pulsar.schema.Schema):  # type: ignore[misc]
            def encode(self, body: bytes) -> bytes:
                return body

        kind = getattr(pulsar._pulsar.SchemaType, self.kind.upper())
        return pulsar.schema.BytesSchema() if self.kind == "bytes" else Declared(bytes, kind, self.definition, "client")


def _parse(text: str) -> ValueSchema:
    if text in ("bytes", "string"):
        return ValueSchema(text)
    kind, separator, definition = text.partition(":")
    if kind not in ("json", "avro") or not separator:
        raise ValueError("write bytes, string, json:DEFINITION or avro:DEFINITION")
    import fastavro

    try:
        fastavro.parse_schema(parsed := json.loads(definition))
    except Exception as error:  # fastavro meets a malformed schema with whatever error its code runs into.
        raise ValueError(f"the definition is not an Avro schema: {error}") from None
    return ValueSchema(kind, parsed)


VALUE_SCHEMA: Final = ValueType("schema", _parse)
