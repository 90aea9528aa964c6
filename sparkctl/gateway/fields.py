"""A JSON object kept as the bytes of its fields, so that what is not changed passes through exactly."""

import codecs
import json
import re
from collections.abc import Callable
from typing import Any

MAX_FIELDS = 1000
_OPENING = re.compile(r"(?:\xef\xbb\xbf)?[ \t\r\n]*\{[ \t\r\n]*")
_NAME = re.compile(r'("(?:[^"\\\x00-\x1f]|\\.){0,1000}+")[ \t\r\n]*:[ \t\r\n]*')
_AFTER = re.compile(r"[ \t\r\n]*(?:(,)[ \t\r\n]*|\}[ \t\r\n]*\Z)")
_LENIENT = json.JSONDecoder()
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def dump(value: object) -> bytes:
    """Half a surrogate pair goes back to being the escape that it was."""
    return _ENCODER.encode(value).encode(errors="backslashreplace")


class Fields:
    def __init__(
        self, data: bytes, scan: Callable[[str, int], tuple[object, int]] = _LENIENT.raw_decode
    ) -> None:
        """Raises ValueError for anything but one JSON object."""
        self._fields: dict[str, tuple[bytes, bytes]] = {}
        text = codecs.latin_1_decode(data)[0]  # so that a position in it is one in the bytes
        if not (opening := _OPENING.match(text)):
            raise ValueError("expected an object")
        position = opening.end()
        if (empty := _AFTER.match(text, position)) and not empty[1]:
            return
        for _ in range(MAX_FIELDS):
            if not (name := _NAME.match(text, position)):
                raise ValueError(f"expected a name in double quotes at byte {position}")
            end = scan(text, name.end())[1]
            key = json.loads(name[1]) if "\\" in name[1] else name[1][1:-1]
            self._fields[key] = data[position : name.end(1)], data[name.end() : end]
            if not (after := _AFTER.match(text, end)):
                raise ValueError(f"expected a comma or the end at byte {end}")
            if not after[1]:
                return
            position = after.end()
        raise ValueError(f"it has more than {MAX_FIELDS} fields")

    def raw(self, name: str) -> bytes:
        return self._fields[name][1] if name in self._fields else b""

    def get(self, name: str) -> Any:
        return json.loads(self._fields[name][1].decode()) if name in self._fields else None

    def __setitem__(self, name: str, value: object) -> None:
        self._fields[name] = f'"{name}"'.encode(), dump(value)

    def copy(self) -> "Fields":
        twin = object.__new__(Fields)
        twin._fields = self._fields.copy()
        return twin

    def clear(self) -> None:
        self._fields.clear()

    def __bytes__(self) -> bytes:
        pieces = [piece for name, value in self._fields.values() for piece in (b",", name, b":", value)]
        return b"".join([b"{", *pieces[1:], b"}"])
