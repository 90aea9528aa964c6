"""A client of the Hugging Face Hub. The controller uses it too, when no node can reach the Hub.

The routes, headers and error codes are those of huggingface_hub 2.8: hf_api.py, file_download.py and utils/_http.py.
"""

import contextlib
import http.client
import itertools
import json
import re
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Generator, Iterator
from email.message import Message
from typing import Any, TypeVar
from urllib.parse import quote, urljoin, urlsplit

from sparkctl.node import host
from sparkctl.node.weights import layout, records, streams
from sparkctl.wire.hub import HubFailure, Listing, ListRepository, ReachHub
from sparkctl.wire.weights import File, Hub, ModelDestination

T = TypeVar("T")
REACH_TIMEOUT, TIMEOUT = 5.0, 60.0
RETRY_DELAYS = (0, 1, 3, 10)
# The Hub counts requests in windows of five minutes.
MAX_RATE_LIMIT_WAIT = 310
MAX_REDIRECTS, MAX_PAGES = 10, 200
MAX_JSON_BYTES = 64 * 2**20
# The Hub does not serve its largest files in one answer.
MAX_RANGE_BYTES = 4 * 2**30
LOG_IN = "set HF_TOKEN or run `hf auth login` where you run sparkctl"
EXPLANATIONS = {
    "GatedRepo": f"it is gated; accept its terms on the Hub, and {LOG_IN}",
    "RepoNotFound": f"the Hub has no such model; correct `model`, or for a private one {LOG_IN}",
    "RevisionNotFound": "it has no such revision; correct what follows @ in `model`",
}


class HubError(host.NodeError):
    def __init__(self, message: str, *, is_final: bool = False, wait: float = 0) -> None:
        super().__init__(message)
        self.failure, self.wait = HubFailure(message, is_final), wait


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the token along to any host."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def origin_of(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


@contextlib.contextmanager
def _opened(
    hub: Hub, url: str, headers: dict[str, str], timeout: float = TIMEOUT
) -> Iterator[http.client.HTTPResponse]:
    """Follow redirects, and show the token only to the Hub's own scheme, host and port."""
    proxies = dict.fromkeys(("http", "https"), hub.proxy) if hub.proxy else None
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler(proxies))
    headers = {"User-Agent": "sparkctl", "Accept-Encoding": "identity", **headers}
    server = hub.endpoint
    try:
        for _ in range(MAX_REDIRECTS):
            scheme, server, _port = origin = origin_of(url)  # type: ignore[assignment]
            if scheme not in ("http", "https"):
                raise HubError(f"the Hub sent us to a {scheme}: address", is_final=True)
            is_hub = origin == origin_of(hub.endpoint)
            login = {"Authorization": f"Bearer {hub.token}"} if hub.token and is_hub else {}
            try:
                reply = opener.open(urllib.request.Request(url, headers=headers | login), timeout=timeout)
            except urllib.error.HTTPError as error:
                with error:
                    if not (300 <= error.code < 400 and (location := error.headers["Location"])):
                        raise _refusal(error, "the Hub" if is_hub else server, is_hub=is_hub) from error
                url = urljoin(url, location)
                continue
            with reply:
                yield reply
            return
        raise HubError("the Hub's redirects go in a circle", is_final=True)
    except (OSError, ValueError, http.client.HTTPException) as error:
        # The address of a redirect is signed, and as good as a token, so only its host is named.
        cause = getattr(error, "reason", None) or error
        said = cause.strerror or str(cause) if isinstance(cause, OSError) else type(error).__name__
        raise HubError(f"the connection to {server} failed: {said}") from error


def _refusal(error: urllib.error.HTTPError, server: str, *, is_hub: bool) -> HubError:
    code = error.headers["X-Error-Code"]
    if is_hub and error.headers["X-Error-Message"] == "Invalid credentials in Authorization header":
        return HubError(f"the Hub does not accept your token; {LOG_IN}", is_final=True)
    # A model that does not exist looks like a private one to someone who is not logged in.
    code = code or ("RepoNotFound" if error.code == 401 else None)
    if is_hub and code in EXPLANATIONS:
        return HubError(EXPLANATIONS[code], is_final=True)
    is_final = is_hub and error.code < 500 and error.code not in (408, 429)
    wait = _asked_to_wait(error.headers) if error.code == 429 else 0
    return HubError(f"{server} answered {error.code} {error.reason}", is_final=is_final, wait=wait)


def _asked_to_wait(headers: Message) -> float:
    limit = re.search(r"r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})", headers["RateLimit"] or "")
    after = re.fullmatch(r"(\d{1,9})", headers["Retry-After"] or "")
    return min(MAX_RATE_LIMIT_WAIT, int(found[1]) + 1) if (found := limit or after) else 0


def _pause_or_raise(error: HubError, failures: int, stop: threading.Event) -> None:
    if error.failure.is_final or failures >= len(RETRY_DELAYS):
        raise error
    if stop.wait(max(error.wait, RETRY_DELAYS[failures])):
        raise error


def _retried(attempt: Callable[[], T]) -> T:
    failures = itertools.count()
    while True:
        try:
            return attempt()
        except HubError as error:
            _pause_or_raise(error, next(failures), threading.Event())


def _json(hub: Hub, url: str, timeout: float = TIMEOUT) -> tuple[Any, str | None]:
    """Return the document, and the address of its next page."""
    with _opened(hub, url, {}, timeout) as reply:
        text, links = reply.read(MAX_JSON_BYTES), ", ".join(reply.headers.get_all("Link") or ())
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise HubError(f"what answers at {hub.endpoint} is not the Hub") from None
    following = re.search(r'<([^>]*)>\s*;\s*rel="?next', links)
    return document, urljoin(url, following[1]) if following else None


def reach(request: ReachHub) -> bool:
    url = f"{request.endpoint}/api/models/{quote(request.repository)}"
    try:
        _json(Hub(request.endpoint), url, REACH_TIMEOUT)
    except HubError as error:
        # A proxy that refuses, or another server at that address, has none of the Hub's marks.
        cause = error.__cause__
        if not isinstance(cause, urllib.error.HTTPError):
            raise
        if not (cause.code in (401, 429) or cause.headers["X-Error-Code"]):
            raise
    return True


def list_repository(request: ListRepository) -> Listing:
    try:
        return _retried(lambda: _listing(request))
    except HubError as error:
        return Listing(failure=error.failure)


def _listing(request: ListRepository) -> Listing:
    hub, files = request.hub, list[File]()
    model = f"{hub.endpoint}/api/models/{quote(request.repository)}"
    revision = f"/revision/{quote(request.revision, safe='')}" if request.revision else ""
    nonsense = HubError("the Hub's list of its files makes no sense", is_final=True)
    try:
        commit = _json(hub, model + revision)[0]["sha"]
        if not re.fullmatch("[0-9a-f]{40}", commit):
            raise nonsense
        page: str | None = f"{model}/tree/{commit}?recursive=true&expand=false"
        for _ in range(MAX_PAGES):
            if page is None:
                return Listing(commit, tuple(files))
            entries, page = _json(hub, page)
            files += (
                _file_of(entry)
                for entry in entries
                if entry["type"] == "file" and not re.search(r"(^|/)\.", entry["path"])
            )
    except (KeyError, TypeError, ValueError):
        raise nonsense from None
    raise nonsense


def _file_of(entry: dict[str, Any]) -> File:
    file = File(entry["path"], entry["size"], ((entry.get("lfs") or entry)["oid"],))
    is_sized = type(file.size) is int and file.size >= 0
    if not (is_sized and layout.is_inside(file.name) and records.DIGEST.fullmatch(file.digests[0])):
        raise ValueError(file)
    return file


def url_of(hub: Hub, target: ModelDestination, file: File) -> str:
    repository = target.need.name.partition("@")[0]
    return f"{hub.endpoint}/{quote(repository)}/resolve/{target.commit}/{quote(file.name)}"


def read(
    hub: Hub, url: str, offset: int, size: int, stop: threading.Event | None = None
) -> Generator[bytes, None, None]:
    """Yield a file from `offset` on. Only failures without progress use up the attempts."""
    failures, stop = 0, stop or threading.Event()
    while offset < size:
        try:
            for chunk in _read_range(hub, url, offset, min(size, offset + MAX_RANGE_BYTES)):
                offset, failures = offset + len(chunk), 0
                yield chunk
        except HubError as error:
            _pause_or_raise(error, failures, stop)
            failures += 1


def _read_range(hub: Hub, url: str, start: int, end: int) -> Iterator[bytes]:
    with _opened(hub, url, {"Range": f"bytes={start}-{end - 1}"}) as reply:
        # A mirror may ignore the range.
        position = start if reply.status == http.HTTPStatus.PARTIAL_CONTENT else 0
        while position < end:
            if not (chunk := reply.read(min(streams.CHUNK, end - position))):
                raise HubError("the download broke off")
            position += len(chunk)
            if position > start:
                yield chunk[max(0, len(chunk) - (position - start)) :]
