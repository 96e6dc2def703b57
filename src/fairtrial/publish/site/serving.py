"""Serving a site on loopback."""

from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from fairtrial.errors import InputError


class _Handler(SimpleHTTPRequestHandler):
    extensions_map = {".txt": "text/plain; charset=utf-8", ".jsonl": "text/plain; charset=utf-8"}

    def send_head(self) -> Any:
        """A page elsewhere can point a name of its own at 127.0.0.1, and a stranger's site can hold links."""
        is_ours = self.headers.get("host", "").partition(":")[0] in ("127.0.0.1", "localhost")
        path = Path(self.translate_path(self.path.replace("%00", "")))
        if not is_ours or not (path / "index.html" if path.is_dir() else path).resolve().is_relative_to(self.directory):
            return self.send_error(HTTPStatus.FORBIDDEN)
        return super().send_head()

    def end_headers(self) -> None:
        self.send_header("X-Content-Type-Options", "nosniff")
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def serve(site: Path, port: int) -> ThreadingHTTPServer:
    if not (site / "index.html").is_file():
        raise InputError(f"{site} holds no site; build one with `fairtrial site --out {site}`")
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, directory=str(site.resolve())))
    except OSError as error:
        raise InputError(f"port {port} cannot be used: {error.strerror}; choose another with --port") from error
