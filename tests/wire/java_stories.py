"""Runs one story of `Stories.java`, and returns the words of each line that it reports."""

from pathlib import Path

from tests.support.jvm.process import Jvm


def told(folder, cluster, story, topic):
    jvm = Jvm(folder, "pulsar", Path(__file__).with_name("Stories.java"), cluster.service_url, story, topic)
    jvm.run()
    return [line.split()[1:] for line in jvm.log.read_text().splitlines() if line.split()[:1] == ["got"]]
