"""Lets a request repeat a header such as `User-Agent`, as Pulsar's web server does and aiohttp does not.

aiohttp refuses such a request inside its parser, before any handler or middleware runs, and has no option for it. So
this module replaces the parser through private attributes. A test sends repeated headers, and fails if they change.
"""

from typing import Any, Final

from aiohttp import web
from aiohttp.http_parser import HeadersParser, HttpRequestParserPy

_REPEATABLE: Final = frozenset(
    (b"user-agent", b"content-type", b"content-location", b"content-range", b"etag", b"max-forwards", b"server")
)
"""Those that say where a request goes or ends are not among them: a proxy could heed the other of two."""


class _FirstOfEach(HeadersParser):
    def parse_headers(self, lines: list[bytes]) -> Any:
        seen, kept = set(), []
        for line in lines:
            name = bytes(line.partition(b":")[0].lower())
            if name not in seen or name not in _REPEATABLE:
                kept.append(line)
            seen.add(name)
        return super().parse_headers(kept)


class _Parser(HttpRequestParserPy):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._headers_parser = _FirstOfEach(max_field_size=self.max_field_size)


def allow_repeated_headers(handler: web.RequestHandler, loop: Any) -> None:
    """aiohttp's compiled parser has no option for this, so its parser in Python takes its place."""
    options = {}
    if queue_size := getattr(handler, "_max_msg_queue_size", 0):  # Older releases have no such bound.
        options["max_msg_queue_size"] = queue_size
    parser = _Parser(
        handler,
        loop,
        getattr(handler, "_read_bufsize", 2**16),
        max_line_size=handler.max_line_size,
        max_field_size=handler.max_field_size,
        max_headers=handler.max_headers,
        payload_exception=web.RequestPayloadError,
        auto_decompress=False,
        **options,
    )
    handler._parser = parser
