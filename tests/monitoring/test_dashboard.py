"""Each variable and query of the dashboard, as Grafana would put it to Prometheus."""

import json
import math
import re
import time
from string import Template

import pytest

from tests.docs.pages import ROOT
from tests.support.messaging import numbers, path, publish, stored, subscribe
from turnout.testing import clusters, traffic, wait_until
from turnout.testing.operations import reach, start

DASHBOARD = json.loads((ROOT / "deploy" / "dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
SETTINGS = {"managedLedgerStatsPeriodSeconds": 2, "managedLedgerCacheSizeMB": 0}


def test_the_panels_fit_the_grid_without_overlap():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(it["x"] + x, it["y"] + y) for it in places for x in range(it["w"]) for y in range(it["h"])]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)


def chosen_variables(prometheus):
    """What the dashboard opens with: the first value, or all of them."""
    chosen = {"__rate_interval": "1m"}
    for variable in (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        values = prometheus.get(f"label/{label}/values", **{"match[]": Template(selector).substitute(chosen)})
        assert values, variable["name"]
        chosen[variable["name"]] = variable.get("allValue", "|".join(values)) if variable["includeAll"] else values[0]
    return chosen


@pytest.mark.compat
def test_every_variable_and_query_has_data_with_the_labels_that_its_legend_names(watch):
    def is_blank(target):
        found = prometheus.query(Template(target["expr"]).substitute(chosen))
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        return not any(math.isfinite(value) and legend <= labels.keys() for labels, value in found)

    with clusters(linked=True, settings=SETTINGS) as both:
        blue, green = both
        prometheus, now_ms = watch(*both), int(time.time() * 1000)
        both.replicate("public/mirrored")
        backup = {"id": "20270101T000000Z-0a0a0a", "scope": "", "location": "file:///vault", "topics": 1, "bytes": 1}
        blue.admin.post(
            "/backups/finished", backup | {"startedAtMs": now_ms, "finishedAtMs": now_ms, "missingTopics": 0}
        )
        subscribe(client := blue.client(), "leaving").close()
        publish(client, "leaving", numbers(5))
        assert stored(client, "leaving") == numbers(5)
        blue.admin.put(path("brief"))
        blue.admin.delete(path("brief"))
        reach(blue, start(blue, green, "persistent://public/default/leaving", "drain"), "DRAIN")
        with traffic(blue, "persistent://public/mirrored/orders", rate=50):
            prometheus.wait_for_scrapes(3)
            chosen, blank = chosen_variables(prometheus), list(TARGETS)
            assert chosen["cluster"] == "blue"

            def all_have_had_data():
                blank[:] = filter(is_blank, blank)
                return not blank

            try:
                wait_until(all_have_had_data)
            except TimeoutError:
                pytest.fail(f"these have no data: {[each['expr'] for each in blank]}")
        assert prometheus.query("count(turnout_migration_running_seconds)") == [({}, 1)]
