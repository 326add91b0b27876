import json
import shlex

import pytest
from click.testing import CliRunner

from turnout.cli import main
from turnout.cli.groups import GROUPS
from turnout.testing import standalone


class Admin:
    """Runs `turnout admin` in this process, and notes the verbs that it ran."""

    def __init__(self, admin_url):
        self._admin_url = admin_url
        self._used = set()

    def run(self, line, status=0, input=None):
        words = shlex.split(line)
        self._used.add(tuple(word for word in words if word != "--json")[:2])
        command = ["admin", "--admin-url", self._admin_url, *words]
        result = CliRunner().invoke(main, command, input=input, catch_exceptions=False, prog_name="turnout")
        assert result.exit_code == status, result.output
        return result

    def __call__(self, line):
        return self.run(line).stdout.splitlines()

    def json(self, line):
        return json.loads(self.run(f"--json {line}").stdout)

    def fails(self, line, status=1):
        [error] = self.run(line, status).stderr.splitlines()
        return error

    def untried(self, group):
        [verbs] = [each.commands for each in GROUPS if each.name == group]
        return {verb for verb in verbs if (group, verb) not in self._used}


@pytest.fixture(scope="module")
def cluster():
    with standalone() as cluster:
        yield cluster


@pytest.fixture
def admin_at():
    return Admin


@pytest.fixture
def admin(cluster):
    return Admin(cluster.admin_url)
