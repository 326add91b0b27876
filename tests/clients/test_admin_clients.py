"""The Java and Go admin clients parse what the everyday routes answer. Two brokers make them follow redirects."""

import subprocess

import pytest

from tests.clients.drivers import HERE, PATIENCE_S, flags, go_program
from tests.support.credentials import assert_quiet
from tests.support.jvm.process import Jvm
from turnout.testing import standalone

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

OF_BOTH = {
    "cluster": "true",
    "brokers": "2",
    "tenant": "[ann]",
    "namespace": "[acme/shop] 2",
    "retention": "100",
    "ttl": "3600",
    "grant": "[consume]",
    "partitions": "3",
    "subscription": "[sub]",
    "stats": "5",
    "internal stats": "5",
    "peek": "m1",
    "get by id": "m4",
    "skip": "3",
    "reset": "5",
    "clear": "0",
    "schema": "STRING",
    "mistakes": "404 409",
    "cleanup": "[public]",
}
OF_JAVA = {
    "deduplication": "null true",
    "quota": "1048576",
    "topics": "4 [persistent://acme/shop/wide]",
    "topic grant": "[bob, cat] {sub=[bob]}",
    "topic policy": "7200",
    "reset to id": "1",
    "subscription properties": "{team=billing}",
    "odd subscriptions": "[50%, a+b, a/b, night run, sub]",
    "failure domain": "[a:8080]",
    "creation time": "true",
    "internal info": "true",
    "avro schema": "true 1",
    "transfer": "true",
}


def test_the_everyday_routes(language, vault, tmp_path):
    with standalone(brokers=2, settings=vault.settings) as cluster:
        login, service_url = cluster.credentials, cluster.brokers[0].service_url
        if language == "java":
            arguments = cluster.admin_url, service_url, login.parameters.removeprefix("file:"), login.trust_path
            output = Jvm(tmp_path, "pulsar", HERE / "EverydayAdmin.java", *arguments).run()
        else:
            command = [go_program(), *flags(login, admin_url=cluster.admin_url, url=service_url)]
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S, check=True).stdout
        steps = dict(line.split(" = ", 1) for line in output.splitlines() if " = " in line and line[0].isalpha())
        assert steps == OF_BOTH | (OF_JAVA if language == "java" else {})
        assert_quiet(cluster)
