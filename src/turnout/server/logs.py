"""A broker's log, on standard error: lines for people, or a JSON object a line for collectors."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Final

_ALWAYS_AT_INFO: Final = ("turnout.cluster.live_settings", "turnout.server.reload")
"""They answer an operator's command, which may be the very one that changes the level."""


class _JsonLines(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = {"process": process} if process else {}

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            **self._process,
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(fields | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def configure_logging(log_format: str = "text", process: str = "") -> None:
    """`process` goes into every line, for a log that several processes share."""
    handler = logging.StreamHandler(sys.stderr)
    text = logging.Formatter(f"%(asctime)s %(levelname)s {f'[{process}] ' if process else ''}%(message)s")
    handler.setFormatter(_JsonLines(process) if log_format == "json" else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    for name in _ALWAYS_AT_INFO:
        logging.getLogger(name).setLevel(logging.INFO)


def set_log_level(name: str) -> None:
    """Libraries never log below `info`, since their debug lines may hold credentials."""
    level = logging.getLevelNamesMapping()[name.upper()]
    logging.getLogger("turnout").setLevel(level)
    logging.getLogger().setLevel(max(level, logging.INFO))
