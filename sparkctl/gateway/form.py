"""A multipart form, kept as its bytes. Only its short text fields are read, and only those are replaced."""

import email.message
import re

MAX_PARTS = 1000
MAX_HEAD_BYTES = 8192
MAX_TEXT_BYTES = 4096
_NAME = re.compile(rb'(?im)^content-disposition:[ \t]*form-data[ \t]*;(?:.*?;)??[ \t]*name="?([^";\r\n]*)')


def boundary_in(content_type: str) -> bytes | None:
    """Return the boundary of a multipart form, or None for any other type."""
    header = email.message.Message()
    header["Content-Type"] = content_type
    boundary = header.get_boundary("") if header.get_content_type() == "multipart/form-data" else ""
    return boundary.encode(errors="replace") or None


class Form:
    def __init__(self, data: bytes, boundary: bytes) -> None:
        """Raises ValueError for a form that is cut short."""
        self._data = data
        self._values: dict[str, slice] = {}
        delimiter = b"\r\n--" + boundary
        end = -2 if data.startswith(delimiter[2:]) else data.find(delimiter)
        for _ in range(MAX_PARTS):
            if end == -1:
                raise ValueError("it does not end with its boundary")
            if data.startswith(b"--", start := end + len(delimiter)):
                self._last = max(end, 0)
                self._delimiter = delimiter
                return
            if (blank := data.find(b"\r\n\r\n", start, start + MAX_HEAD_BYTES)) < 0:
                raise ValueError(f"the part at byte {start} has no headers")
            end = data.find(delimiter, blank + 2)
            if name := _NAME.search(data[start:blank]):
                self._values[name[1].decode(errors="replace")] = slice(blank + 4, max(end, blank + 4))
        raise ValueError(f"it has more than {MAX_PARTS} parts")

    def raw(self, name: str) -> bytes:
        place = self._values.get(name, slice(0, 0))
        return self._data[place.start : min(place.stop, place.start + MAX_TEXT_BYTES)]

    def get(self, name: str) -> str:
        return self.raw(name).decode(errors="replace")

    def with_field(self, name: str, value: str) -> bytes:
        data = memoryview(self._data)
        if place := self._values.get(name):
            return b"".join([data[: place.start], value.encode(), data[place.stop :]])
        part = f'\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}'.encode()
        return b"".join([data[: self._last], self._delimiter, part, data[self._last :]])

    def clear(self) -> None:
        self._data, self._values = b"", {}

    def __bytes__(self) -> bytes:
        return self._data
