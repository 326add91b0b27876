"""`turnout pipeline`, as a person or a script runs it."""

import json
import subprocess
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from tests.pipeline.sites import numbered
from tests.support.jvm.process import free_port
from tests.support.spark_processes import pipeline
from turnout.cli import main


def run(*arguments, master):
    return subprocess.run(pipeline(*arguments, master=master), capture_output=True, text=True, check=False)


@pytest.mark.jvm
def test_the_audit_answers_with_its_status_json_and_a_page(connect_url, site, other_site, tmp_path):
    topic, name = "<img src=x onerror=alert(1)>", "<script>\u202e"
    site.produce(numbered(10), topic, producer_name=name)
    other_site.produce(numbered(9), topic, producer_name=name)
    source = ("audit", "--source", site.cluster.admin_url, "--scope", site.namespace)

    saved = run(*source, "--save", tmp_path / "saved", master=connect_url)
    assert (saved.returncode, saved.stdout) == (0, "Saved: 10 messages in 1 topic\n"), saved.stderr
    against = ("--against", tmp_path / "saved", "--json", "--html", tmp_path / "report.html")
    failed = run("audit", "--source", other_site.cluster.admin_url, *against, master=connect_url)
    report = json.loads(failed.stdout or pytest.fail(failed.stderr))
    assert (failed.returncode, report["passed"], report["counts"]) == (1, False, {"missing": 1})
    assert report["topics"][0]["differences"] == [
        {
            "kind": "missing",
            "topic": site.name(topic),
            "detail": "the target does not have it",
            "producer": name,
            "sequenceId": 9,
            "sourceId": str(site.layout(topic).end),
        }
    ]
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert {site.name(topic), name, "Failed: 1 missing, in 1 of 1 topic"} <= set(texts)
    assert not tags & {"script", "img", "link", "a"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("audit --source {url} --scope {scope}", 2, "give one of --target, --save and --against"),
        ("audit --source {url} --save {tmp}/f --against {tmp}/f", 2, "give one of --target"),
        ("audit --source localhost --save {tmp}/f", 2, "write it as http://host:port"),
        ("audit --source {closed} --save {tmp}/f", 1, "nothing listens at"),
        ("audit --source {url} --target {closed}", 1, "nothing listens at"),
        ("audit --source {url}/nowhere --save {tmp}/f", 1, "is not the admin API"),
        ("audit --source {url} --target {url}", 1, "have the same URL"),
        ("audit --source {url} --scope {scope}/typo --save {tmp}/f", 1, "has no topic"),
        ("audit --source {url} --scope public/typo --save {tmp}/f", 1, "has no namespace"),
        ("audit --source {url} --scope a/b/c/d --save {tmp}/f", 2, "invalid topic name"),
        ("audit --source {url} --scope {scope} --save {tmp}/no/f", 1, "cannot write the fingerprint"),
        ("audit --source {url} --against {tmp}/f", 1, "cannot read the fingerprint"),
        ("audit --source {url} --save {tmp}/f --html {tmp}/no/f", 2, "its folder is missing"),
        ("audit --source {url} --save {tmp}/f --master big", 2, "--master must be"),
        ("audit --source {url} --save {tmp}/f --conf fast", 2, "KEY=VALUE"),
        ("audit --source {url} --scope {scope} --save {tmp}/f", 1, "Spark needs Java"),
        ("audit --source {url} --scope {scope} --save {tmp}/f --master sc://{nobody}", 1, "cannot reach Spark at"),
        ("mirror --source {url} --target {closed} --checkpoint {tmp}/c", 1, "nothing listens at"),
        ("export --source {url} --scope {scope} --output {tmp}/o --checkpoint s3://c", 1, "not a URL"),
        ("export --source {url} --scope typo --output {tmp}/o --checkpoint {tmp}/c", 1, "has no tenant 'typo'"),
    ],
)
def test_a_mistake_gets_one_line_and_no_spark(site, tmp_path, arguments, status, message):
    site.produce([b"one"])
    nobody = f"127.0.0.1:{free_port()}"
    places = {"url": site.cluster.admin_url, "nobody": nobody, "closed": f"http://{nobody}", "scope": site.namespace}
    words = arguments.format(**places, tmp=tmp_path).split()
    result = CliRunner().invoke(main, ["pipeline", *words], env={"JAVA_HOME": str(tmp_path)})
    assert (result.exit_code, len(result.output.splitlines())) == (status, 1), result.output
    assert message in result.output
    assert not list(tmp_path.glob("*f*"))


@pytest.mark.jvm
@pytest.mark.compat
def test_a_job_that_starts_spark_itself_prints_none_of_its_log(site, tmp_path):
    site.produce(numbered(1))
    source = ("--source", site.cluster.admin_url, "--scope", site.namespace)
    saved = run("audit", *source, "--save", tmp_path / "saved", master="local[1]")
    assert saved.stdout == "Saved: 1 message in 1 topic\n", saved.stderr
    assert [line for line in saved.stderr.splitlines() if "incubator" not in line] == []  # Java cannot be told not to.
