"""Places for an archive: a folder, and buckets of two S3 servers that listen only on the loopback address.

moto starts quickly and takes any key. SeaweedFS is a real object store, and checks signatures. It is installed from
conda-forge into the user's cache folder on first use.
"""

import itertools
import json
import os
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from tests.support.conda_forge import programs_of
from tests.support.faulty_front import FaultyFront
from tests.support.jvm.process import HOST, PATIENCE_S, free_port
from tests.support.spark_processes import Process
from turnout.testing import wait_until

ACCESS_KEY, SECRET_KEY, REGION = "turnout-tests", "s3cr3t-of-the-tests", "us-east-1"
_OWNER_KEY = "owner-of-the-buckets"
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
SEAWEEDFS_VERSION = "4.18"
STORES = ("folder", "moto", pytest.param("seaweedfs", marks=pytest.mark.compat))


class Folder:
    """A store's `url`, the `variables` that a process needs to use it, and its objects by their keys below the URL."""

    def __init__(self, path):
        self.path, self.url, self.variables = path, path.as_uri(), {}

    def sizes(self):
        found = {}
        for folder, _, names in os.walk(self.path):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    found[str(path.relative_to(self.path))] = path.stat().st_size
        return found

    def read(self, key):
        return (self.path / key).read_bytes()

    def write(self, key, data):
        (self.path / key).parent.mkdir(parents=True, exist_ok=True)
        (self.path / key).write_bytes(data)

    def delete(self, key):
        (self.path / key).unlink()


class Bucket:
    """Has what a `Folder` has. Those who use `variables` go through `front`, whose faults the methods here avoid."""

    _PREFIX = "some/prefix"

    def __init__(self, server, name):
        self.name, self.url = name, f"s3://{name}/{self._PREFIX}"
        self.front, self.variables, self._client = server.front, server.variables, server.client
        self.direct_variables = self.variables | {"AWS_ENDPOINT_URL": server.endpoint}
        """For a benchmark, which must not measure the front."""

    def sizes(self):
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=f"{self._PREFIX}/")
        listed = (each for page in pages for each in page.get("Contents", ()))
        return {each["Key"].removeprefix(f"{self._PREFIX}/"): each["Size"] for each in listed}

    def read(self, key):
        return self._client.get_object(**self._named(key))["Body"].read()

    def write(self, key, data):
        self._client.put_object(**self._named(key), Body=data)

    def delete(self, key):
        self._client.delete_object(**self._named(key))

    def _named(self, key):
        return {"Bucket": self.name, "Key": f"{self._PREFIX}/{key}"}


def contents(store):
    return {key: store.read(key) for key in store.sizes()}


class S3Server:
    def __init__(self, port, front):
        import boto3
        from botocore.config import Config

        self.endpoint, self.front, self._numbers = f"http://{HOST}:{port}", front, itertools.count()
        self.client = boto3.Session(_OWNER_KEY, SECRET_KEY, region_name=REGION).client(
            "s3",
            endpoint_url=self.endpoint,
            config=Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"}, proxies={}),
        )
        self.variables = s3_variables() | {"AWS_ENDPOINT_URL": f"http://{HOST}:{front.port}"}

    def new_bucket(self):
        self.client.create_bucket(Bucket=(name := f"bucket-{next(self._numbers)}"))
        return Bucket(self, name)

    def is_ready(self):
        from botocore.exceptions import BotoCoreError, ClientError

        with suppress(BotoCoreError, ClientError):
            self.new_bucket().write("ready", b"x" * 10_000)
            return True
        return False


@cache
def _front_port():
    return free_port()


def s3_variables():
    """Those of the `moto` fixture. They are known before it starts, so the shared Spark can be given them."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{_front_port()}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
    }


@contextmanager
def _serving(command, folder, port, front_port=None):
    # SeaweedFS makes an administrator of the keys in its environment, and the shared Spark leaves Turnout's there.
    env = {name: value for name, value in os.environ.items() if name not in _KEYS}
    with Process(command, folder / "output.log", env) as process, FaultyFront(front_port or free_port(), port) as front:
        server = S3Server(port, front)
        wait_until(lambda: server.is_ready() or process.popen.poll() is not None, PATIENCE_S, "the S3 server to start")
        assert process.popen.poll() is None, process.last_words()
        yield server


@contextmanager
def moto_server(front_port=None):
    with tempfile.TemporaryDirectory(prefix="moto-") as folder:
        command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", port := free_port()]
        with _serving(command, Path(folder), port, front_port) as server:
            yield server


@contextmanager
def seaweedfs_server():
    with tempfile.TemporaryDirectory(prefix="weed-") as name:
        # SeaweedFS creates a missing bucket for an administrator, so Turnout's keys must not be those of one.
        folder, rights = Path(name), {ACCESS_KEY: ["Read", "Write", "List"], _OWNER_KEY: ["Admin"]}
        users = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}], "actions": actions}
            for key, actions in rights.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": users}))
        parts = ("master", "volume", "filer", "s3")
        options = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")} | {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 1000,
            "filer": "true",
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [_weed(), f"-logdir={folder}", "server", *(f"-{key}={value}" for key, value in options.items())]
        with _serving(command, folder, options["s3.port"]) as server:
            yield server


@contextmanager
def moto_bucket():
    with moto_server() as server:
        yield server.new_bucket()


@contextmanager
def seaweedfs_bucket():
    with seaweedfs_server() as server:
        yield server.new_bucket()


def _weed():
    return programs_of("seaweedfs", SEAWEEDFS_VERSION) / "weed"


@pytest.fixture(scope="session")
def moto():
    with moto_server(_front_port()) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    with seaweedfs_server() as server:
        yield server


@pytest.fixture
def new_store(request, tmp_path_factory, monkeypatch):
    """Makes an empty store of a kind in `STORES`, and puts its variables into this process's environment."""

    def make(kind):
        if kind == "folder":
            return Folder(tmp_path_factory.mktemp("objects"))
        bucket = request.getfixturevalue(kind).new_bucket()
        request.addfinalizer(bucket.front.mend)
        for name, value in bucket.variables.items():
            monkeypatch.setenv(name, value)
        return bucket

    return make


@pytest.fixture(params=STORES)
def object_store(request, new_store):
    return new_store(request.param)
