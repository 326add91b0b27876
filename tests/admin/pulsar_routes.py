"""Apache Pulsar's HTTP routes. `PulsarRoutes.java` prints them from its jars, and `pulsar_routes.tsv` keeps that."""

import re
from pathlib import Path
from typing import NamedTuple

from turnout.admin.routes import ROUTES

TABLE = Path(__file__).with_suffix(".tsv")


class PulsarRoute(NamedTuple):
    method: str
    path: str
    query: list[str]
    body: str
    """The name of its Java type."""
    fields: list[str]

    @property
    def call(self):
        """As the manual writes it: below `/admin/v2`, with `*` for each name."""
        return f"{self.method} {_shape(self.path).removeprefix('/admin/v2')}"

    @property
    def is_served(self):
        return (self.method, _shape(self.path)) in _SERVED


def _shape(path):
    return re.sub(r"\{[^}]*\}", "*", path)


_SERVED = {(route.method, _shape(route.path)) for route in ROUTES}


def _read():
    for line in TABLE.read_text().splitlines():
        path, method, query, body, fields = [*line.split("\t"), "", "", ""][:5]
        for domain in ("persistent", "non-persistent") if "{topic-domain}" in path else ("",):
            names = [list(filter(None, text.split(","))) for text in (query, fields)]
            yield PulsarRoute(method, path.replace("{topic-domain}", domain), names[0], body, names[1])


PULSAR_ROUTES = list(_read())
