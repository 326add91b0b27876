"""A real Prometheus on the loopback address, with the shipped alert rules at a faster pace."""

import json
import re
import shutil
import signal
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.docs.pages import ROOT
from tests.monitoring.reference import assert_documented
from tests.support.conda_forge import programs_of
from tests.support.jvm.jars import cache_folder
from tests.support.jvm.process import HOST, PATIENCE_S, free_port
from tests.support.spark_processes import Process
from turnout.testing import wait_until

VERSION = "2.34.0"
RULES = ROOT / "deploy" / "alerts.yml"
SHORTEST_S, LONGEST_S = 5, 15
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sped_up(rules):
    """Each minute becomes a second, within bounds. A range must hold several scrapes, and a test must end."""

    def shorten(found):
        minutes = int(found[2]) * {"m": 1, "h": 60}[found[3]]
        return f"{found[1]}{min(max(minutes, SHORTEST_S), LONGEST_S)}s"

    return re.sub(r"(for: |\[|offset )(\d+)([mh])\b", shorten, rules)


def _debian_s_promtool():
    """conda-forge has none. The package is only unpacked, since installing it would start a server."""
    if not (program := cache_folder().with_name("promtool")).exists():
        if not shutil.which("apt-get"):
            pytest.fail("install promtool, which comes with Prometheus, and put it on PATH")
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as folder:
            if subprocess.run(["apt-get", "download", "prometheus"], cwd=folder, check=False).returncode:
                pytest.fail("cannot download Debian's Prometheus. Run `apt-get update`, or put promtool on PATH")
            subprocess.run(["dpkg-deb", "--extract", *Path(folder).glob("*.deb"), folder], check=True)
            Path(folder, "usr/bin/promtool").rename(program)
    return program


def promtool(*arguments, given=None):
    command = [shutil.which("promtool") or _debian_s_promtool(), *arguments]
    return subprocess.run(command, input=given, capture_output=True, text=True, check=False)


class Prometheus:
    def __init__(self, port):
        self._url = f"http://{HOST}:{port}/api/v1"

    def get(self, path, **parameters):
        try:
            with _DIRECT.open(f"{self._url}/{path}?{urllib.parse.urlencode(parameters)}", timeout=60) as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            raise OSError(f"{path} {parameters}: {error.read().decode()}") from None

    def query(self, expression):
        """The labels and the value of each series."""
        return [(each["metric"], float(each["value"][1])) for each in self.get("query", query=expression)["result"]]

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def ever_fired(self):
        return {labels["alertname"] for labels, _ in self.query('max_over_time(ALERTS{alertstate="firing"}[1h])')}

    def firing(self, name):
        alerts = self.get("alerts")["alerts"]
        return [each for each in alerts if (each["labels"]["alertname"], each["state"]) == (name, "firing")]

    def wait_for_scrapes(self, count):
        def fewest():
            return self.query("min(sum_over_time(up[1h]))")[0][1]

        before = fewest()
        wait_until(lambda: fewest() >= before + count, PATIENCE_S + count)

    @contextmanager
    def expecting(self, *names):
        """The alerts are quiet as the block begins, and must fire after it. It yields their summaries, by name."""
        assert [name for name in names if self.firing(name)] == []
        yield (summaries := {})
        for name in names:
            summaries[name] = self.wait_until_firing(name)

    def wait_until_firing(self, name):
        """Returns the alert's summary."""
        try:
            alert = wait_until(lambda: self.firing(name), 90)[0]
        except TimeoutError:
            pytest.fail(f"{name} did not fire. These did: {self.ever_fired()}")
        for text in alert["annotations"].values():
            assert not re.search(r"<no value>|error expanding|  | \.|\(\)", text), "a label is missing"
        return alert["annotations"]["summary"]

    def wait_until_resolved(self, *names):
        for name in names:
            wait_until(lambda name=name: not self.firing(name), 90, f"{name} to end")


def job_for(*clusters):
    targets = [broker.id for cluster in clusters for broker in cluster.brokers]
    return {"job_name": "turnout", "static_configs": [{"targets": targets}]}


@contextmanager
def scraping(folder, job):
    """At the end, every rule must have run without an error, and all that was scraped must be in the manual."""
    folder.mkdir()
    (rules := folder / "alerts.yml").write_text("groups: []")
    pace = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": pace, "rule_files": [rules.name], "scrape_configs": [job | {"scrape_interval": "1s"}]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [
        programs_of("prometheus", VERSION) / "prometheus",
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={HOST}:{(port := free_port())}",
    ]
    with Process(command, folder / "output.log") as process:
        prometheus, targets = Prometheus(port), job["static_configs"][0]["targets"]

        def has_scraped():
            with suppress(OSError):
                return len(prometheus.query("sum_over_time(up[1h]) >= 2")) == len(targets)

        process.wait_for(has_scraped)
        # Only now, since Prometheus takes longer to find its targets than a sped-up alert waits for them.
        rules.write_text(sped_up(RULES.read_text()))
        process.popen.send_signal(signal.SIGHUP)
        process.wait_for(lambda: {rule["health"] for rule in prometheus.rules()} == {"ok"})
        yield prometheus
        assert "Evaluating rule failed" not in process.log.read_text()
        for labels in prometheus.get("series", **{"match[]": '{job=~".+", __name__!~"up|scrape_.*|ALERTS.*"}'}):
            assert_documented(labels["__name__"], labels.keys() - {"__name__", "job", "instance"})
