"""A stand-in for the Hugging Face Hub on loopback, with one repository and some faults."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.weights import COMMIT, blob_name, is_large


class ModelHub(ThreadingHTTPServer):
    def __init__(self, repository, files, token):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repository, self.files, self.token = repository, files, token
        self.sent = []
        """The name and the offset of each download."""
        self.bytes_sent = 0
        self.faults = {}
        """By name, one for each coming request: `cut` half-way, `garble`, `whole` despite a range, or a status."""
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def in_place_of_the_real_one(self, env, folder):
        """An environment in which the Hub's client comes here, with no token."""
        rest = {name: value for name, value in env.items() if not name.startswith("HF_")}
        return rest | {"HF_ENDPOINT": self.url, "HF_HOME": str(folder / "hf"), "NO_PROXY": "127.0.0.1"}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if hub.repository not in path:
            self.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        elif download := re.search(f"/resolve/{COMMIT}/(.*)", path):
            self.download(download[1])
        elif "/tree/" in path:
            self.answer(200, json.dumps([described(*file) for file in hub.files.items()]).encode())
        else:
            self.answer(200, json.dumps({"id": hub.repository, "sha": COMMIT}).encode())

    def download(self, name):
        hub = self.server
        if self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        fault = (hub.faults.get(name) or [None]).pop(0)
        if isinstance(fault, int):
            return self.answer(fault)
        if name not in hub.files:
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        if "Range" not in self.headers:
            content = hub.files[name]
            return self.answer(200, content, {"X-Repo-Commit": COMMIT, "ETag": blob_name(name, content)})
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        hub.sent.append((name, first))
        if fault == "whole":
            return self.answer(200, hub.files[name])
        body = hub.files[name][first : last + 1]
        sent = {"cut": body[: len(body) // 2], "garble": body[:-1] + bytes([body[-1] ^ 1])}.get(fault, body)
        return self.answer(206, sent, {"Content-Length": len(body)})

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        with contextlib.suppress(ConnectionError):  # a client that has seen an error need not read on
            self.end_headers()
            if self.command != "HEAD":
                self.server.bytes_sent += len(body)
                self.wfile.write(body)

    def log_message(self, *_):
        pass


def described(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": blob_name("in git", content)}
    large = {"oid": blob_name(name, content), "size": len(content), "pointerSize": 134}
    return entry | ({"lfs": large} if is_large(name) else {})
