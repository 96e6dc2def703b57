"""Serves a site over HTTP on 127.0.0.1, for `fairtrial view`."""

from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from fairtrial.errors import InputError


class _SiteRequestHandler(SimpleHTTPRequestHandler):
    """Serves a site's files without logging, and has browsers show artifacts as plain text."""

    extensions_map = {".txt": "text/plain; charset=utf-8", ".jsonl": "text/plain; charset=utf-8"}

    def send_head(self) -> Any:
        """Refuse a request that names another host, or whose file lies outside the site.

        A web page elsewhere can point its own host name at 127.0.0.1, and somebody else's site can hold symlinks.
        """
        host = self.headers.get("host", "").partition(":")[0]
        path = Path(self.translate_path(self.path.replace("%00", "")))
        if host not in ("127.0.0.1", "localhost") or not self._is_inside_site(path):
            return self.send_error(HTTPStatus.FORBIDDEN)
        return super().send_head()

    def _is_inside_site(self, path: Path) -> bool:
        if path.is_dir():
            path /= "index.html"
        return path.resolve().is_relative_to(self.directory)

    def end_headers(self) -> None:
        self.send_header("X-Content-Type-Options", "nosniff")
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def serve(site: Path, port: int) -> ThreadingHTTPServer:
    """Return a server for the site, bound to the port on 127.0.0.1. The caller starts and closes it."""
    if not (site / "index.html").is_file():
        raise InputError(f"{site} holds no site; build one with `fairtrial site --out {site}`")
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_SiteRequestHandler, directory=str(site.resolve())))
    except OSError as error:
        raise InputError(f"port {port} cannot be used: {error.strerror}; choose another with --port") from error
