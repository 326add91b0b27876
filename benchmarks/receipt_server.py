"""The least that a Python server can do for a producer: a receipt for each SEND. It checks and stores nothing."""

import asyncio
from typing import cast

import uvloop

from turnout.protocol.frames import PROTOCOL_VERSION, FrameParser, encode, encode_receipts
from turnout.protocol.pb import wire_pb2 as wire


class Receipts(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = FrameParser(2**23)
        self._producer_id = 0

    def data_received(self, data: bytes) -> None:
        sent = []
        for command, _ in self._parser.feed(data):
            if command.type == wire.Command.SEND_FIELD_NUMBER:
                sent.append((command.send.sequence_id, 0))
            else:
                self._transport.write(self._answer(command))
        self._transport.write(encode_receipts(self._producer_id, 0, 0, sent))

    def _answer(self, command: wire.Command) -> bytes:
        if command.HasField("connect"):
            return encode(connected=wire.Connected(server_version="receipts", protocol_version=PROTOCOL_VERSION))
        if command.HasField("partitions"):
            request_id = command.partitions.request_id
            return encode(partitions_response=wire.PartitionsResponse(request_id=request_id, failed=False))
        if command.HasField("lookup"):
            url = "pulsar://{}:{}".format(*self._transport.get_extra_info("sockname"))
            found = wire.LookupResponse(request_id=command.lookup.request_id, answer="CONNECT", url=url)
            return encode(lookup_response=found)
        if command.HasField("producer"):
            self._producer_id = command.producer.producer_id
            return encode(producer_success=wire.ProducerSuccess(request_id=command.producer.request_id, name="p"))
        if command.HasField("close_producer"):
            return encode(success=wire.Success(request_id=command.close_producer.request_id))
        return encode(pong=wire.Empty())


async def _serve() -> None:
    server = await asyncio.get_running_loop().create_server(Receipts, "127.0.0.1", 0)
    print("pulsar://{}:{}".format(*server.sockets[0].getsockname()), flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve())
