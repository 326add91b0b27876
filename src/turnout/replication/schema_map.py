"""Gives the remote each schema that an entry needs, and learns the version that it has there."""

import struct
from contextlib import suppress
from typing import Final

from turnout.client.link import ClientConnection, Refused
from turnout.model.errors import IncompatibleSchema, NotFound
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.schemas.definition import VERSION, Schema
from turnout.schemas.registry import RegisteredSchema, SchemaRegistry

_MAX_KNOWN: Final = 10_000


class SchemaMap:
    """Holds for one connection only: the next may be to another cluster, or to a topic that was created anew."""

    def __init__(self, registry: SchemaRegistry, topic: TopicName, link: ClientConnection) -> None:
        self._registry = registry
        self._topic = topic
        self._link = link
        self.known: dict[bytes, bytes] = {}
        """Empty for a version that names no schema here, and so must name none there."""

    async def learn(self, version: bytes) -> None:
        if len(self.known) >= _MAX_KNOWN:
            self.known.clear()
        self.known[version] = await self._register(wanted) if (wanted := await self._find(version)) else b""

    async def _find(self, version: bytes) -> RegisteredSchema | None:
        with suppress(NotFound, struct.error):
            return await self._registry.get(self._topic, *VERSION.unpack(version))
        return None

    async def _register(self, wanted: RegisteredSchema) -> bytes:
        # Versions that were passed over go first. Once a later one is there, the remote's strategy may refuse them.
        earlier = [each.schema for each in await self._registry.versions(self._topic) if each.number < wanted.number]
        for schema in await self._missing(earlier) if earlier else ():
            with suppress(Refused):
                await self._add(schema)
        try:
            return await self._add(wanted.schema)
        except Refused as error:
            raise IncompatibleSchema(f"the remote refuses version {wanted.number} of the schema: {error}") from None

    async def _missing(self, earlier: list[Schema]) -> list[Schema]:
        """Those after the remote's latest. None if it has gone its own way."""
        try:
            latest = (await self._link.ask(get_schema=wire.GetSchema(topic=str(self._topic)))).schema
        except Refused as error:
            return earlier if error.remote_code == wire.TOPIC_NOT_FOUND else []
        for count, schema in enumerate(earlier, 1):
            if schema.data == latest.data:
                return earlier[count:]
        return []

    async def _add(self, schema: Schema) -> bytes:
        sent = schema.on_the_wire(self._topic.base.local)
        return bytes((await self._link.ask(add_schema=wire.AddSchema(topic=str(self._topic), schema=sent))).version)
