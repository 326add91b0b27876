"""A job's progress: one JSON file in a local folder, replaced whole, and a lock that keeps a second job out."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final, Generic, TypeVar

import msgspec

from turnout.errors import BadRequest, Conflict, NewerFormat
from turnout.runtime import disk

S = TypeVar("S", bound=msgspec.Struct)
FORMAT: Final = 1


class _Stored(msgspec.Struct):
    format: int
    job: dict[str, str | None]
    state: msgspec.Raw


class Checkpoint(Generic[S]):
    """`state` is the last one that `save` has made durable, or the fresh one. A crash leaves a whole file."""

    def __init__(self, folder: Path, job: dict[str, str | None], fresh: S) -> None:
        self._path, self._job, self.state = folder / "progress.json", job, fresh
        self.is_new = not self._path.exists()
        if self.is_new:
            return
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
            if stored.format > FORMAT:
                raise NewerFormat(str(self._path), stored.format, FORMAT)
            for name, value in job.items():
                if (was := stored.job.get(name)) != value:
                    raise Conflict(
                        f"{folder} is the checkpoint of a run whose {name} was {was}. Give this run its own "
                        "checkpoint folder"
                    )
            self.state = msgspec.json.decode(stored.state, type=type(fresh))
        except msgspec.DecodeError as error:
            raise BadRequest(f"{self._path} is not a checkpoint, or is damaged: {error}") from None

    def save(self, state: S) -> None:
        draft = self._path.with_suffix(".new")
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(_Stored(FORMAT, self._job, msgspec.Raw(msgspec.json.encode(state)))))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        disk.sync_folder(self._path.parent)
        self.state, self.is_new = state, False


@contextmanager
def open_checkpoint(folder: Path, job: dict[str, str | None], fresh: S) -> Iterator[Checkpoint[S]]:
    """`job` holds what may not change between runs."""
    if ":/" in str(folder):
        raise BadRequest("the checkpoint must be a folder on this machine, not a URL")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("wb")
    except OSError as error:
        raise BadRequest(f"cannot use {folder} for a checkpoint: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"another job is running with the checkpoint {folder}") from None
        yield Checkpoint(folder, job, fresh)
