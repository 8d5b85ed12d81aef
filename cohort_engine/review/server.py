"""Serves the page on loopback. Every address begins with a token made at start-up, which is never logged."""

import asyncio
import json
import logging
import re
import secrets
import signal
import sys
import threading
from collections.abc import Callable
from importlib import resources
from typing import Any, Self

from pydantic import ValidationError
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from cohort_engine.cohort import Cohort
from cohort_engine.pipeline.corrections.file import explain
from cohort_engine.review.desk import Desk, Order
from cohort_engine.schema.errors import CohortError, UsageError

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")  # At any port, since an SSH tunnel can change it.
_LARGEST_BODY, _LARGEST_HEADERS = 2**18, 2**16
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # No scan may linger in the browser's folder.
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_REFUSED = "Refused. Open the address that `cohort-engine review` printed when it started."


class _Handler(RequestHandler):
    def initialize(self, desk: Desk, token: str, files: dict[str, bytes]) -> None:
        self.desk, self.token, self.files = desk, token, files

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        return None

    def prepare(self) -> None:
        host, origin = self.request.headers.get("Host", ""), self.request.headers.get("Origin")
        token, slash, self.place = self.request.path.removeprefix("/").partition("/")
        is_ours = _OWN_HOST.fullmatch(host) and origin in (None, f"http://{host}")
        if not is_ours or not secrets.compare_digest(token.encode(), self.token.encode()):
            raise HTTPError(403)
        if not slash:
            self.redirect(f"/{self.token}/")

    async def get(self) -> None:
        argument = self._argument
        if (name := self.place or "index.html") in self.files:
            self._send(self.files[name], f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8")
        elif name == "api/queue":
            await self._answer(self.desk.queue)
        elif name == "api/tables":
            await self._answer(self.desk.tables)
        elif name == "api/scan":
            await self._answer(self.desk.scan, argument("id"))
        elif name == "api/bscan" and re.fullmatch("[0-9]{1,6}", argument("number")):
            await self._answer(self.desk.bscan, argument("id"), argument("image"), int(argument("number")))
        else:
            raise HTTPError(404)

    async def post(self) -> None:
        if self.place != "api/correct":
            raise HTTPError(404)
        try:
            order = Order.model_validate_json(self.request.body)
        except ValidationError as error:
            raise UsageError(explain(error)) from None
        await self._answer(self.desk.correct, order)

    def _argument(self, name: str) -> str:
        # Tornado's own would turn a control character in a scan's id into a space.
        if not (values := self.request.query_arguments.get(name)):
            raise UsageError(f"The request has no `{name}`.")
        return self.decode_argument(values[-1], name)

    async def _answer(self, work: Callable[..., Any], *arguments: Any) -> None:
        answer = await asyncio.to_thread(work, *arguments)
        if isinstance(answer, bytes):
            self._send(answer, "application/octet-stream")
        else:
            self._send(json.dumps(answer, allow_nan=False, separators=(",", ":")).encode(), "application/json")

    def _send(self, content: bytes, content_type: str) -> None:
        self.set_header("Content-Type", content_type)
        self.finish(content)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", [None, None])[1]
        message = {403: _REFUSED, 500: "An unexpected error. The server's terminal has more."}.get(status_code)
        if isinstance(error, CohortError):
            message = str(error)
            self.set_status(400 if isinstance(error, UsageError) else 500)
        self._send((message or self._reason).encode(errors="replace"), "text/plain; charset=utf-8")

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        """Tornado's own would print the address, and so the token."""
        if not isinstance(error, HTTPError | CohortError):
            logging.getLogger(__name__).error("A request failed.", exc_info=(kind, error, traceback))


class Server:
    """Serves at `url`, from a thread, until it is closed. Closing brings the tables up to date."""

    def __init__(self, cohort: Cohort, *, reviewer: str | None = None, port: int = 0) -> None:
        self.desk, self._token = Desk(cohort, reviewer), secrets.token_urlsafe(24)
        try:
            self._sockets = bind_sockets(port, _LOOPBACK)
        except OSError as error:
            self.desk.close()
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Choose another, or none.") from None
        self.url = f"http://{_LOOPBACK}:{self._sockets[0].getsockname()[1]}/{self._token}/"
        self._closing = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], name="review", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.desk.close()

    async def _serve(self) -> None:
        static = resources.files(__package__) / "static"
        files = {file.name: file.read_bytes() for file in static.iterdir() if file.name.rpartition(".")[2] in _TYPES}
        given = {"desk": self.desk, "token": self._token, "files": files}
        application = Application([(r".*", _Handler, given)], log_function=lambda handler: None)
        server = HTTPServer(application, max_body_size=_LARGEST_BODY, max_header_size=_LARGEST_HEADERS)
        server.add_sockets(self._sockets)
        while not self._closing.is_set():
            await asyncio.sleep(0.05)
        server.stop()
        await server.close_all_connections()


def serve(cohort: Cohort, *, reviewer: str | None = None, port: int = 0) -> None:
    """Print the page's address, and serve it until Ctrl-C, a kill or the terminal's closing."""
    stopped = threading.Event()
    endings = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    with Server(cohort, reviewer=reviewer, port=port) as server:
        before = {ending: signal.signal(ending, lambda *_: stopped.set()) for ending in endings}
        print(f"Reviewing as {server.desk.reviewer}. Open this private address; Ctrl-C stops.", file=sys.stderr)
        print(server.url, flush=True)
        while not stopped.wait(0.2):
            pass
        for ending, handler in before.items():
            signal.signal(ending, handler)
    if server.desk.publisher.n_wanted:
        print("The tables hold every correction. `run` brings the atlas and the report up to date.", file=sys.stderr)
