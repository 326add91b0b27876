"""Every Spark job against brokers that speak only TLS and demand tokens, with Spark's UI and logs searched after."""

import base64
import json
import re
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from tests.support.credentials import assert_quiet, found_tenant
from tests.support.jvm.process import free_port
from tests.support.messaging import publish, stored
from tests.support.spark_processes import SPARK_CONF, Process, pipeline
from turnout.testing import clusters

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(900)]

FOR_EVER = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
TOKEN = re.compile(rb"eyJ[\w-]{10,}\.eyJ")


def pages(port):
    """Of the UI, by path: its tabs, its REST API, and each query's and session's own page."""
    found, waiting = {}, ["/jobs/", "/environment/", "/SQL/", "/StreamingQuery/", "/connect/", "/api/v1/applications"]
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as ui:
        while waiting:
            ui.request("GET", path := waiting.pop())
            found[path] = page = ui.getresponse().read()
            if path.endswith("applications"):
                root = f"{path}/{json.loads(page)[0]['id']}"
                waiting += [f"{root}/{part}" for part in ("environment", "jobs", "stages", "sql?length=1000")]
            elif path.count("/") == 2:
                waiting += {link.decode() for link in re.findall(rb'href="(/connect/session/\?id=[\w-]+)', page)}
    return found


def shows_a_token(data):
    """As it is, or inside the base64 of a pickled function."""
    blobs = re.findall(rb"[A-Za-z0-9+/]{100,}", data)
    return any(map(TOKEN.search, [data, *(base64.b64decode(blob[: len(blob) // 4 * 4]) for blob in blobs)]))


@pytest.mark.soak
def test_each_job_works_as_a_tenants_admin_and_spark_shows_no_token(vault, tmp_path):
    def run(*arguments):
        command = pipeline(*arguments, *source, master=f"sc://127.0.0.1:{connect_port}")
        done = subprocess.run(command, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode()
        (tmp_path / f"{arguments[0]}.log").write_bytes(done.stdout + done.stderr)
        return done.stdout.decode()

    ui_port, connect_port = free_port(), free_port()
    conf = SPARK_CONF | {
        "spark.ui.enabled": "true",
        "spark.ui.port": str(ui_port),
        "spark.log.level": "INFO",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(tmp_path),
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(connect_port),
    }
    with clusters(settings=vault.settings) as (blue, green):
        for cluster in (blue, green):
            cluster.admin.post(f"/namespaces/{found_tenant(cluster, 'acme', 'boss')}/retention", FOR_EVER)
        blue.admin.post("/namespaces/acme/shop/deduplication", True)
        publish(blue.client(), "acme/shop/orders", ["one", "two"])
        options = {
            "service.url": blue.service_url,
            "pulsar.client.authPluginClassName": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
            "pulsar.client.authParams": f"token:{vault.token('boss')}",
            "pulsar.client.tlsTrustCertsFilePath": vault.trust_path,
        }
        given = vault.write(json.dumps({"conf": conf, "options": options}))
        assert shows_a_token(Path(given).read_bytes())
        app = [sys.executable, Path(__file__).with_name("spark_app.py"), tmp_path, given]
        with Process(app, tmp_path / "spark.log") as spark:
            spark.wait_for((tmp_path / "done").exists)
            assert sorted(stored(blue.client(), "acme/shop/copies")) == ["one", "one", "two", "two"]

            source = ("--source", blue.admin_url, "--scope", "acme/shop/orders", *vault.flags("boss"))
            target = ("--target", green.admin_url, *vault.flags("boss", "target"))
            run("mirror", *target, "--checkpoint", tmp_path / "mirror")
            assert stored(green.client(), "acme/shop/orders") == ["one", "two"]
            assert json.loads(run("audit", *target, "--json"))["passed"]
            run("export", "--output", tmp_path / "rows", "--checkpoint", tmp_path / "export")
            assert sum(pq.read_metadata(path).num_rows for path in (tmp_path / "rows").rglob("*.parquet")) == 2

            shown = pages(ui_port)
            assert b"turnout" in b"".join(page for path, page in shown.items() if "/sql" in path)
            for process in psutil.Process(spark.popen.pid).children(recursive=True):
                with suppress(psutil.Error):
                    shown[f"process {process.pid}"] = repr((process.cmdline(), process.environ())).encode()
        shown |= {str(path): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        assert any("events" in name for name in shown)
        assert [name for name, data in shown.items() if shows_a_token(data)] == []
        assert_quiet(blue, green)
