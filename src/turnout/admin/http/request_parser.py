"""The parser of HTTP requests, which differs from aiohttp's in two ways.

It lets a request repeat a header such as `User-Agent`, as Pulsar's web server does. And it refuses with status 400 the
few malformed requests on which aiohttp itself fails.

Both happen before any handler or middleware runs, and aiohttp has no option for them. So this module replaces the
parser through private attributes. Tests send such requests, and fail if those attributes change.
"""

from typing import Any, Final

from aiohttp import web
from aiohttp.http_exceptions import BadHttpMessage, HttpProcessingError, InvalidURLError
from aiohttp.http_parser import HeadersParser, HttpRequestParserPy, RawRequestMessage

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

    def parse_message(self, lines: list[bytes]) -> RawRequestMessage:
        message = super().parse_message(lines)
        try:
            _ = message.url.host  # aiohttp decodes it later, where an error would leave the caller without an answer.
        except UnicodeError:
            raise InvalidURLError("the host in its URL is not a valid name") from None
        return message

    def feed_data(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().feed_data(*arguments, **options)
        except HttpProcessingError as error:
            # The message becomes the answer's body, and may quote bytes of the request that are not UTF-8.
            error.message = "The request is malformed: " + error.message.encode(errors="backslashreplace").decode()
            raise
        except ValueError as error:  # For example, a Content-Length has more digits than Python converts.
            raise BadHttpMessage(f"The request is malformed: {error!a}") from None


def replace_parser(handler: web.RequestHandler, loop: Any) -> None:
    """aiohttp's compiled parser cannot be changed, so its parser in Python takes its place."""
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
