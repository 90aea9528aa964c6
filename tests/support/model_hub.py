"""A stand-in for the Hugging Face Hub on loopback, with one repository and some faults.

It follows what huggingface_hub 2.8 expects: hf_api.py (`model_info`, `list_repo_tree`), utils/_pagination.py,
file_download.py (`get_hf_file_metadata`, `http_get`) and utils/_http.py (`hf_raise_for_status`). A large file is a
redirect to a signed address on a second server, and a small one a relative redirect on the Hub itself.
"""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.support.weights import COMMIT, blob_name, is_large

PAGE = 4
SIGNATURE = "Signature=signed-for-one-hour"


class Server(ThreadingHTTPServer):
    def __init__(self, address, hub):
        super().__init__((address, 0), Handler)
        self.hub, self.url = hub, f"http://{address}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class ModelHub:
    def __init__(self, repository, files, token, address="127.0.0.1"):
        """With a `token` the repository is gated. In the lab, `address` can be one that the nodes reach."""
        self.repository, self.files, self.token, self.address = repository, files, token, address
        self.sent = []
        """The name and the offset of each download."""
        self.bytes_sent = 0
        self.faults = {}
        """By name, one for each coming request: `cut` half-way, `hold` there until `release` is set, `garble`,
        `whole` despite a range, or a status."""
        self.release, self.is_holding = threading.Event(), threading.Event()
        self.tokens_at_the_cdn = []
        self.admits = lambda handler: True
        """A client that it does not admit has its connection closed, as behind a firewall."""
        self.main, self.cdn = Server(address, self), Server(address, self)
        self.url = self.main.url

    def in_place_of_the_real_one(self, env, folder):
        """An environment in which the Hub's client comes here, with no token."""
        rest = {name: value for name, value in env.items() if not name.startswith("HF_")}
        return rest | {"HF_ENDPOINT": self.url, "HF_HOME": str(folder / "hf"), "NO_PROXY": self.address}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release.set()
        for server in (self.main, self.cdn):
            server.shutdown()
            server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.hub = hub = self.server.hub
        path, query = unquote(urlsplit(self.path).path), urlsplit(self.path).query
        name, login = re.escape(hub.repository), self.headers["Authorization"]
        if not hub.admits(self):
            pass
        elif self.server is hub.cdn:
            hub.tokens_at_the_cdn += filter(None, [login])
            self.send_file(path[1:]) if query == SIGNATURE else self.answer(403)
        elif login and hub.token and login != f"Bearer {hub.token}":
            self.answer(401, headers={"X-Error-Message": "Invalid credentials in Authorization header"})
        elif not re.match(f"(/api/models|/api/resolve-cache/models)?/{name}(/|$)", path):
            self.answer(404, headers={"X-Error-Code": "RepoNotFound"}) if login else self.answer(401)
        elif model := re.fullmatch(f"/api/models/{name}(?:/revision/(.+))?", path):
            self.describe_model(model[1])
        elif path == f"/api/models/{hub.repository}/tree/{COMMIT}":
            self.list_files(parse_qs(query))
        elif hub.token and not login:
            self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        elif download := re.fullmatch(f"/{name}/resolve/{COMMIT}/(.*)", path):
            self.resolve(download[1])
        elif cached := re.fullmatch(f"/api/resolve-cache/models/{name}/{COMMIT}/(.*)", path):
            self.send_file(cached[1])
        else:
            self.answer(404)

    def describe_model(self, revision):
        if revision in (None, "main") or COMMIT.startswith(revision):
            self.answer(200, json.dumps({"id": self.hub.repository, "sha": COMMIT}).encode())
        else:
            self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})

    def list_files(self, query):
        files = self.hub.files
        folders = sorted({name.split("/")[0] for name in files if "/" in name})
        entries = [{"type": "directory", "path": name, "size": 0, "oid": "d" * 40} for name in folders]
        is_recursive = query.get("recursive", [""])[0].lower() == "true"
        entries += [described(*file) for file in files.items() if is_recursive or "/" not in file[0]]
        start = int(query.get("cursor", [0])[0])
        following = f"{self.hub.url}{urlsplit(self.path).path}?recursive={is_recursive}&cursor={start + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if entries[start + PAGE :] else {}
        self.answer(200, json.dumps(entries[start : start + PAGE]).encode(), link)

    def resolve(self, name):
        hub = self.hub
        if name not in hub.files:
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        if (faults := hub.faults.get(name)) and isinstance(faults[0], int):
            status = faults.pop(0)
            return self.answer(status, headers={"RateLimit": '"resolvers";r=0;t=0'} if status == 429 else {})
        if not is_large(name):
            place = f"/api/resolve-cache/models/{hub.repository}/{COMMIT}/{quote(name)}"
            return self.answer(307, headers={"X-Repo-Commit": COMMIT, "Location": place})
        linked = {"X-Linked-Etag": blob_name(name, hub.files[name]), "X-Linked-Size": len(hub.files[name])}
        place = f"{hub.cdn.url}/{quote(name)}?{SIGNATURE}"
        return self.answer(302, headers={"X-Repo-Commit": COMMIT, "Location": place, **linked})

    def send_file(self, name):
        hub, content = self.hub, self.hub.files[name]
        if "Range" not in self.headers:
            return self.answer(200, content, {"X-Repo-Commit": COMMIT, "ETag": blob_name(name, content)})
        fault = (hub.faults.get(name) or [None]).pop(0)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        hub.sent.append((name, first))
        if fault == "whole":
            return self.answer(200, content)
        body = content[first : last + 1]
        half, garbled = body[: len(body) // 2], body[:-1] + bytes([body[-1] ^ 1])
        extent = {"Content-Length": len(body), "Content-Range": f"bytes {first}-{last}/{len(content)}"}
        self.answer(206, {"cut": half, "hold": half, "garble": garbled}.get(fault, body), extent)
        if fault == "hold":
            hub.is_holding.set()
            hub.release.wait()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[len(half) :])
        return None

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        with contextlib.suppress(ConnectionError):  # a client that has seen an error need not read on
            self.end_headers()
            if self.command != "HEAD":
                self.hub.bytes_sent += len(body)
                self.wfile.write(body)

    def log_message(self, *_):
        pass


def described(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": blob_name("in git", content)}
    large = {"oid": blob_name(name, content), "size": len(content), "pointerSize": 134}
    return entry | ({"lfs": large} if is_large(name) else {})
