import json
import re

import pytest

from tests.admin.pulsar_routes import PULSAR_ROUTES
from tests.docs.route_examples import FOLDER, examples, redrawn
from tests.docs.route_stories import STORIES, record
from turnout.admin import policies, replication
from turnout.admin.routes import ROUTES


def shape(method, path):
    return method, re.sub(r"\{[^}]*\}", "*", path)


def test_each_route_that_pulsar_lacks_has_an_example():
    """But for those that only set, get or remove a policy, which work as Pulsar's do."""
    like_pulsar_s = {shape(each.method, each.path) for each in (*PULSAR_ROUTES, *policies.routes, *replication.routes)}
    own = {
        f"{route.method} {route.path}"
        for route in ROUTES
        if route.path.startswith("/admin/") and "/internal/" not in route.path and route.is_persistent
        if shape(route.method, route.path) not in like_pulsar_s
    }
    shown = {call for page in STORIES for call, text in examples((FOLDER / f"{page}.md").read_text()).items() if text}
    assert shown == own


def outline(example):
    """The response's status, and the fields of its body or of that body's first item."""
    status, _, body = example.partition("HTTP/1.1 ")[2].removesuffix("```\n").partition("\n")
    value = json.loads(body) if body else {}
    return status, sorted(value[0] if isinstance(value, list) else value)


@pytest.mark.jvm
@pytest.mark.compat
@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", STORIES)
def test_the_routes_still_answer_as_the_examples_show(page, tmp_path):
    shown, now = map(examples, ((FOLDER / f"{page}.md").read_text(), redrawn(page, record(page, tmp_path))))
    assert {call: outline(text) for call, text in now.items()} == {call: outline(text) for call, text in shown.items()}
