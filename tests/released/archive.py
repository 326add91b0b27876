"""Unpacks what a release wrote into a test's folder, and runs the current code on it."""

import json
import sqlite3
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

import google_crc32c

from tests.support.jvm.process import free_port
from turnout.testing import standalone

ARCHIVE = Path(__file__).with_name("d0b4155.tar.xz")


def stored_records(data_dir):
    with closing(sqlite3.connect(data_dir / "metadata.db")) as db:
        return dict(db.execute("SELECT parent || '/' || name, value FROM records"))


class Unpacked:
    """Only the storage clusters' URIs and the brokers' URLs differ from what the release wrote."""

    def __init__(self, folder):
        self.folder = folder
        with tarfile.open(ARCHIVE) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # It came with Python 3.11.4.
            archive.extractall(folder)
        self.expected = json.loads((folder / "expected.json").read_text())
        self._ports = {name: {key: free_port() for key in own} for name, own in self.expected["ports"].items()}
        self._moves = {f"file://{self.expected['root']}/": f"file://{folder}/"}
        for name, own in self.expected["ports"].items():
            # Every port has five digits, so a URL inside a protobuf record keeps its length.
            self._moves |= {f"://127.0.0.1:{own[key]}": f"://127.0.0.1:{self._ports[name][key]}" for key in own}
        self.expected = json.loads(self._moved((folder / "expected.json").read_bytes()))
        for name in self._ports:
            self._relocate(folder / name / "metadata.db")

    @contextmanager
    def running(self, name):
        settings = {"clusterName": name, "advertisedAddress": "127.0.0.1", "bookieClusterSwitch.copyNiceness": 0}
        with standalone(data_dir=self.folder / name, settings=settings | self._ports[name]) as cluster:
            yield cluster
        assert "Traceback" not in cluster.brokers[0].log()

    def _moved(self, data):
        for old, new in self._moves.items():
            data = data.replace(old.encode(), new.encode())
        return data

    def _relocate(self, path):
        """In the release's format and without the current code, which must be the first to open the store."""
        with closing(sqlite3.connect(path)) as db, db:
            for parent, name, version, old in db.execute("SELECT parent, name, version, value FROM records").fetchall():
                if (value := self._moved(old)) != old:
                    checksum = google_crc32c.value(f"{parent}/{name}@{version}=".encode() + value)
                    change = "UPDATE records SET value = ?, checksum = ? WHERE parent = ? AND name = ?"
                    db.execute(change, (value, checksum, parent, name))
