"""The requests and responses in docs/reference/routes. `python -m tests.docs.route_examples` records them anew.

Each stands between `<!-- example: METHOD PATH -->` and `<!-- end -->`. Name pages to record only those.
"""

import json
import re
import sys
import tempfile
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote

from tests.docs.pages import ROOT
from tests.docs.route_stories import STORIES, record

FOLDER = ROOT / "docs/reference/routes"
_EXAMPLE = re.compile(r"<!-- example: (.*?) -->\n(.*?)<!-- end -->", re.DOTALL)
_WIDTH = 110
_MOST_ITEMS = 2
_LONGEST_WORD = 80


def examples(text):
    return dict(_EXAMPLE.findall(text))


def redrawn(page, recorder):
    def draw(found):
        exchange = recorder.exchanges[found[1]]
        status = f"HTTP/1.1 {exchange.status} {HTTPStatus(exchange.status).phrase}"
        messages = (unquote(exchange.request_line), exchange.request), (status, exchange.response)
        blocks = "\n".join(
            f"```http\n{_renamed(head, recorder)}\n{_body(body, recorder)}```\n" for head, body in messages
        )
        return f"<!-- example: {found[1]} -->\n{blocks}<!-- end -->"

    return _EXAMPLE.sub(draw, (FOLDER / f"{page}.md").read_text())


def _renamed(text, recorder):
    for name in sorted(recorder.names, key=len, reverse=True):
        text = text.replace(name, recorder.names[name])
    return text


def _body(data, recorder):
    return f"\n{_laid_out(_shortened(json.loads(_renamed(data.decode(), recorder))), '')}\n" if data else ""


def _shortened(value):
    match value:
        case dict():
            return {key: _shortened(each) for key, each in value.items()}
        case list():
            return list(map(_shortened, value[:_MOST_ITEMS]))
        case str() if len(value) > _LONGEST_WORD and " " not in value:
            return f"{value[:40]}…"
    return value


def _laid_out(value, indent):
    """Whatever fits stands on one line."""
    line, inner = json.dumps(value, ensure_ascii=False), f"{indent}  "
    if len(line) + 2 * len(inner) <= _WIDTH - 20 or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        parts = [f"{json.dumps(key)}: {_laid_out(each, inner)}" for key, each in value.items()]
    else:
        parts = [_laid_out(each, inner) for each in value]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{line[-1]}"


if __name__ == "__main__":
    for chosen in sys.argv[1:] or STORIES:
        with tempfile.TemporaryDirectory() as scratch:
            (FOLDER / f"{chosen}.md").write_text(redrawn(chosen, record(chosen, Path(scratch))))
