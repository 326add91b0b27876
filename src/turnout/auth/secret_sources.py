"""Reads a key, or a list of passwords, from wherever a setting or flag says."""

import base64
import os
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from turnout.errors import BadSettings


def read_secret(place: str, what: str) -> bytes:
    """`place` is `file:PATH`, `env:NAME`, a `data:` URL, a path or base64. No error repeats what may be the secret."""
    if place.startswith("file:"):
        path = place.removeprefix("file:").removeprefix("//")
        return _read(path if os.path.exists(path) else unquote(path), what)
    if place.startswith("env:"):
        if not (place := os.environ.get(name := place.removeprefix("env:"), "")):
            raise BadSettings(f"{what} names the variable {name}, which is not set")
    elif place.startswith("data:"):
        kind, _, place = place.partition(",")
        if not kind.endswith(";base64"):
            return unquote_to_bytes(place)
    elif os.path.isfile(place):
        return _read(place, what)
    try:
        return base64.b64decode(place.strip() + "=" * (-len(place.strip()) % 4), validate=True)
    except ValueError:
        raise BadSettings(f"{what} is neither base64 nor a file that exists. Write it as file:PATH") from None


def _read(path: str, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot read {what} from {path}: {getattr(error, 'strerror', error)}") from None
