"""Every route."""

from typing import Final

from turnout.admin import brokers, lookup

ROUTES: Final = [route for group in (brokers, lookup) for route in group.routes]
