"""The console, a read-only web page for whoever is on call. This module serves its files at `/console`.

They hold no data, so anyone may fetch them. The page reads the admin API as whoever looks at it. Its scripts are plain
ES modules with no build step, and `console.js` says what each of them does.
"""

from functools import cache
from importlib import resources
from typing import Final

from turnout.admin.http.routing import AdminRequest, Handler, RawResponse, Routes
from turnout.auth.principals import Access
from turnout.errors import NotFound

routes = Routes("")

PATH: Final = "/console"
_TYPES: Final = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-cache",  # After an upgrade, a browser must not mix old scripts with new ones.
    "Referrer-Policy": "same-origin",
}


@cache
def _files() -> dict[str, RawResponse]:
    """By their paths below this folder. A request only picks one of these, and never names a file on disk."""
    here = resources.files(__name__)
    return {
        prefix + file.name: RawResponse(file.read_bytes(), f"{kind}; charset=utf-8", _HEADERS)
        for prefix, folder in (("", here), ("pages/", here / "pages"))
        for file in folder.iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }


def _serving(name: str) -> Handler:
    async def serve(call: AdminRequest) -> object:
        if not (found := _files().get(path := name.format_map(call.segments))):
            raise NotFound(f"the console has no file {path[:80]!r}. Open {PATH}")
        return found

    return serve


@routes.add("GET", "/", Access.ANYONE)
async def lead_to_console(_: AdminRequest) -> object:
    return RawResponse(b"", headers={"Location": PATH}, status=302)


routes.add("GET", PATH, Access.ANYONE)(_serving("index.html"))
for _name in ("console.js", "console.css", "{file}", "pages/{file}"):
    routes.add("GET", f"{PATH}/{_name}", Access.ANYONE)(_serving(_name))
