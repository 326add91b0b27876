"""A broker under abuse, and an ordinary client of it that must not notice."""

import itertools
import re

import psutil

from tests.support.messaging import receive, texts


class Subject:
    def __init__(self, cluster):
        self.cluster, self.broker = cluster, cluster.brokers[0]
        cluster.admin.put("/tenants/bystander", {"allowedClusters": [cluster.name]})
        cluster.admin.put("/namespaces/bystander/work")
        client = cluster.client()
        self._consumer = client.subscribe("bystander/work/orders", "sub")
        self._producer = client.create_producer("bystander/work/orders")
        self._numbers = itertools.count()
        self._log_read = 0
        self.check()
        self._at_rest_bytes = psutil.Process(self.broker.pid).memory_info().rss

    @property
    def growth_mb(self):
        """How far its memory has ever been above where it began, where the system keeps that figure."""
        process = psutil.Process(self.broker.pid)
        peak_bytes = process.memory_info().rss
        if psutil.LINUX:
            with open(f"/proc/{self.broker.pid}/status") as status:
                peak_bytes = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) * 1024
        return (peak_bytes - self._at_rest_bytes) / 2**20

    def check(self, size_bytes=0):
        """The broker has not failed inside, and passes a message on."""
        self.check_log()
        self._producer.send((text := str(next(self._numbers)).ljust(size_bytes)).encode())
        received = receive(self._consumer, 1)
        assert texts(received) == [text]
        self._consumer.acknowledge(received[0])

    def check_log(self):
        assert self.broker.running
        with self.broker.log_path.open("rb") as log:
            log.seek(self._log_read)
            news = log.read()
        self._log_read += len(news)
        failure = re.search(rb"^.*\nTraceback \(most recent call last\)", news, re.MULTILINE)
        assert not failure, news[failure.start() :][:4000].decode(errors="replace")
