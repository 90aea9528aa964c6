"""As much HTTP/1.1 as the daemon speaks.

`http.client` imports `ssl` and `email`, which would take a fifth of the time of `sparkctl status`.
"""

from collections.abc import Iterator, Mapping
from typing import BinaryIO


def request_bytes(method: str, target: str, headers: Mapping[str, str], body: bytes) -> bytes:
    every = {"Host": "localhost", **headers, "Content-Length": len(body)}
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in every.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Response:
    """One that is cut off raises ConnectionError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.status = file, 100
        while self.status == 100:
            self.status = int(self._line().split()[1])
            pairs = (line.lower().partition(":") for line in iter(self._line, ""))
            self.headers = {name: value.strip() for name, _, value in pairs}

    def pieces(self) -> Iterator[bytes]:
        """Yield the body as it arrives."""
        if self.headers.get("transfer-encoding") != "chunked":
            yield self._exactly(int(self.headers.get("content-length", 0)))
            return
        while size := int(self._line(), 16):
            yield self._exactly(size)
            self._line()

    def _line(self) -> str:
        if not (line := self._file.readline()).endswith(b"\n"):
            raise ConnectionError
        return line.decode("latin-1").rstrip("\r\n")

    def _exactly(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise ConnectionError
        return data
