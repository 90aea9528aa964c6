"""Serves the files of the web page, and makes the content policy that goes with them."""

import base64
import gzip
import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

import sparkctl

FOLDER = Path(sparkctl.__file__).with_name("page")
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}


class File(NamedTuple):
    content_type: str
    plain: bytes
    compressed: bytes
    etag: str


class Page:
    """The files are read once, so an upgrade under a running daemon cannot mix two versions."""

    def __init__(self) -> None:
        found = (path for path in FOLDER.rglob("*") if path.suffix in TYPES)
        self.files = {f"/{path.relative_to(FOLDER).as_posix()}": _read(path) for path in found}
        self.files["/"] = self.files.pop("/index.html")
        self.headers = {
            "Content-Security-Policy": _content_policy(self.files["/"].plain),
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

    async def serve(self, request: web.Request) -> web.Response:
        file = self.files[request.path]
        headers = {"Cache-Control": "no-cache", "ETag": f'W/"{file.etag}"', "Vary": "Accept-Encoding"}
        if any(tag.value == file.etag for tag in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        body = file.plain
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = file.compressed, "gzip"
        return web.Response(body=body, headers=headers, content_type=file.content_type, charset="utf-8")


def _read(path: Path) -> File:
    data = path.read_bytes()
    return File(TYPES[path.suffix], data, gzip.compress(data), hashlib.sha256(data).hexdigest()[:20])


def _content_policy(index: bytes) -> str:
    """Only our own files run, and the import map, by its hash. No text can become markup, even by a bug of ours."""
    [import_map] = re.findall(rb'<script type="importmap">(.*?)</script>', index, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(import_map).digest()).decode()
    return (
        f"default-src 'self'; script-src 'self' 'sha256-{digest}'; object-src 'none'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )
