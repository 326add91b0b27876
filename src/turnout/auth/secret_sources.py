"""Reads a key, or a list of passwords, from wherever a setting or flag says."""

import base64
import glob
import os
import re
from pathlib import Path
from typing import Final
from urllib.parse import unquote, unquote_to_bytes

from turnout.errors import BadSettings

_NEXT_PLACE: Final = re.compile(r"\s*,\s*(?=file:|env:|data:)")
"""No other comma ends a place, since a `data:` URL has one, and a path may."""


def key_places(text: str, what: str) -> list[str]:
    """The place of each key that a setting names. A folder stands for its files whose names end in `.key`.

    Other files are left alone: taken for a secret key, one that is no secret would let anyone sign tokens.
    """
    places: list[str] = []
    for place in _NEXT_PLACE.split(text) if text else ():
        if place.startswith("file:") and os.path.isdir(folder := _path_in(place)):
            if not (names := sorted(glob.glob("*.key", root_dir=folder))):
                raise BadSettings(f"{what} names the folder {folder}, which has no file whose name ends in .key")
            places += (f"file:{os.path.join(folder, name)}" for name in names)
        else:
            places.append(place)
    return places


def read_secret(place: str, what: str) -> bytes:
    """`place` is `file:PATH`, `env:NAME`, a `data:` URL, a path or base64. No error repeats what may be the secret."""
    if place.startswith("file:"):
        return _read(_path_in(place), what)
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


def _path_in(place: str) -> str:
    path = place.removeprefix("file:").removeprefix("//")
    return path if os.path.exists(path) else unquote(path)


def _read(path: str, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot read {what} from {path}: {getattr(error, 'strerror', error)}") from None
