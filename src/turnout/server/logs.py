"""A broker's log, on standard error: lines for people, or a JSON object a line for collectors."""

import json
import logging
import sys
from datetime import UTC, datetime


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
