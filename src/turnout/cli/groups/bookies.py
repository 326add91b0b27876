"""`turnout admin bookies`: the racks of bookies."""

from typing import Final

from turnout.cli import flag_types
from turnout.cli.verb_flags import option, required
from turnout.cli.verbs import Verb

_BOOKIE: Final = required("-b --bookie", flag_types.name("bookie"), "Its id, most often host:port.", "bookie-1:3181")
_PATH: Final = "/bookies/racks-info/{bookie}"

VERBS: Final = (
    Verb("racks-placement", "Show every bookie that has a rack.", "GET /bookies/racks-info"),
    Verb("get-bookie-rack", "Show a bookie's rack.", f"GET {_PATH}", [_BOOKIE]),
    Verb(
        "set-bookie-rack",
        "Put a bookie in a rack. New ledgers keep an entry's copies in different racks.",
        f"POST {_PATH}",
        [
            _BOOKIE,
            required("-r --rack", flag_types.TEXT, "The rack's name.", "rack-a"),
            option("-g --group", flag_types.name("group"), "Listed with the bookie.", default="default", query="group"),
            option("--hostname", flag_types.TEXT, "Listed with the bookie."),
        ],
        body=lambda a: {"rack": a.rack, "hostname": a.hostname},
    ),
    Verb("delete-bookie-rack", "Forget a bookie's rack.", f"DELETE {_PATH}", [_BOOKIE]),
)
