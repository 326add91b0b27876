"""An HTTP server that gives prepared answers, for what a healthy broker cannot be made to say."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

HANG_UP = object()


@contextlib.contextmanager
def scripted_http(*answers):
    """An answer is `(status, body)`, `(status, body, headers)` or HANG_UP. Bytes go as text, all else as JSON."""
    script = SimpleNamespace(answers=list(answers), requests=[])

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            script.requests.append(
                SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=sent)
            )
            if (answer := script.answers.pop(0)) is HANG_UP:
                return
            status, body, headers = (*answer, {})[:3]
            self.send_response_only(status)
            kind = "text/plain" if isinstance(body, bytes) else "application/json"
            for name, value in {"Content-Type": kind, **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_GET = do_PUT = do_POST = do_DELETE = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        script.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield script
        finally:
            server.shutdown()
            thread.join()
