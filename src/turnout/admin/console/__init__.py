"""The console, a web page that shows the cluster. This module serves its three files at `/console`.

They hold no data, so anyone may fetch them. The page reads the admin API as whoever looks at it.
"""

from importlib import resources
from typing import Final

from turnout.admin.http.routing import AdminRequest, Handler, RawResponse, Route, Routes
from turnout.auth.principals import Access

_FILES: Final = {
    "/console": ("index.html", "text/html"),
    "/console/console.js": ("console.js", "text/javascript"),
    "/console/console.css": ("console.css", "text/css"),
}
_POLICY: Final = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; "
    "script-src 'self'; style-src 'self'; connect-src 'self'"
}


def _serving(name: str, kind: str) -> Handler:
    async def serve(_: AdminRequest) -> object:
        return RawResponse((resources.files(__name__) / name).read_bytes(), f"{kind}; charset=utf-8", _POLICY)

    return serve


routes = Routes("")
routes.extend(Route("GET", path, Access.ANYONE, _serving(*file)) for path, file in _FILES.items())
