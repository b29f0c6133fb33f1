"""A game behind HTTP, for this machine's browser and no other page than its own."""

import json
import sys
from collections.abc import Callable, Container
from concurrent.futures import Future
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from queue import SimpleQueue
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from worldclone.apps.play.game import Game
from worldclone.data.errors import InputError, require_whole

LOOPBACK = "127.0.0.1"
MAX_BODY_BYTES = 1024
PAGES = {
    "/": ("index.html", "text/html"),
    "/player.css": ("player.css", "text/css"),
    "/connection.js": ("connection.js", "text/javascript"),
    "/player.js": ("player.js", "text/javascript"),
}
CALLS = ("/describe", "/walk", "/revision", "/restart", "/step", "/route", "/follow", "/gif")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Job = tuple[Callable[[], Any], Future[Any]]


class Server(ThreadingHTTPServer):
    """Listens from when it is made, and answers during `run`."""

    def __init__(self, game: Game, port: int = 0) -> None:
        require_whole("port", port, 0, 65535)
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except OSError as error:
            cause = f"{port} cannot be opened ({error.strerror})"
            raise InputError("port", cause, "Choose another, or 0 for any free one.") from error
        self.game, self.url = game, f"http://{LOOPBACK}:{self.server_port}/"
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()

    def run(self) -> None:
        """Until `stop`. The game runs on this thread, since OpenGL is bound to one."""
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        try:
            while job := self._jobs.get():
                work, result = job
                try:
                    result.set_result(work())
                except Exception as error:  # raised again in the thread of the request
                    result.set_exception(error)
        finally:
            self.shutdown()
            self.server_close()

    def stop(self) -> None:
        self._jobs.put(None)

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        if name == "revision":  # at once, so that a busy game does not pass for a stopped one
            return self.game.revision
        result: Future[Any] = Future()
        self._jobs.put((partial(getattr(self.game, name), **arguments), result))
        return result.result()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A tab that is closed or reloaded during an answer is no error."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    # One open connection that sends at once keeps a key press from waiting on TCP.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self._admits(PAGES):
            name, kind = PAGES[self.path]
            self._send(files(__package__).joinpath(name).read_bytes(), f"{kind}; charset=utf-8")

    def do_POST(self) -> None:
        if not self._admits(CALLS):
            return
        length = self.headers.get("Content-Length", "")
        # A form on another page cannot send this type.
        if self.headers.get_content_type() != "application/json":
            return self.send_error(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        if not (length.isdecimal() and len(length) < 9 and int(length) <= MAX_BODY_BYTES):
            return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        body = self.rfile.read(int(length))
        if self.headers.get("Game-Id", "") not in ("", self.server.game.id):
            return self._send(
                b"This page is of an earlier game.", "text/plain", HTTPStatus.CONFLICT
            )
        try:
            answer = self.server.call(self.path[1:], json.loads(body))
        except (ValueError, TypeError, RecursionError) as error:
            return self._send(str(error).encode(), "text/plain", HTTPStatus.BAD_REQUEST)
        if isinstance(answer, bytes):
            return self._send(answer, "image/gif")
        self._send(json.dumps(answer).encode(), "application/json")

    def _admits(self, paths: Container[str]) -> bool:
        """The host's name shuts out DNS rebinding. Any port may do, so that a tunnel works."""
        host, self.path = self.headers.get("Host", ""), urlsplit(self.path).path
        own = host.partition(":")[0] in (LOOPBACK, "localhost")
        if not own or self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path not in paths:
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            return True
        return False

    def _send(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        for name, value in (HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each key press would bury the address."""
