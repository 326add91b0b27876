"""URLs that name a place on this machine: `sqlite:///abs/path.db` and `file:///abs/dir`."""

from pathlib import Path
from urllib.parse import quote, unquote

from turnout.errors import BadRequest


def local_path(url: str, scheme: str, example: str) -> Path:
    path = unquote(url.removeprefix(f"{scheme}://"))
    if not url.startswith(f"{scheme}:///") or "\0" in path or not path.isprintable():
        # Only the scheme is repeated, since the rest of a URL may hold a password.
        raise BadRequest(f"cannot use a URL that starts with {url.partition(':')[0][:40]!r}: expected {example}")
    return Path(path)


def local_url(path: Path, scheme: str) -> str:
    return f"{scheme}://{quote(str(path.absolute()))}"
