"""A JSON object kept as the bytes of its fields, so that what is not changed passes through exactly."""

import codecs
import json
from typing import Any

import msgspec

from sparkctl.gateway.apis import InvalidJson

_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def dump(value: object) -> bytes:
    """Encode a value as compact JSON. Half a surrogate pair is written as an escape."""
    return _ENCODER.encode(value).encode(errors="backslashreplace")


class Fields:
    def __init__(self, values: dict[str, msgspec.Raw]) -> None:
        self.values = values

    @classmethod
    def parse(cls, data: bytes) -> "Fields":
        """Split a JSON object into its fields. Raise ValueError for anything else."""
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            return cls(_DECODER.decode(data))
        except msgspec.DecodeError:
            json.loads(data.decode())  # raises if the JSON is really broken

        # A client that cuts a string inside an emoji sends half a surrogate pair. Engines accept
        # that and msgspec does not, so it is shown a text in which each \uXXXX reads \u0000XXXX.
        def restore(text: bytes) -> bytes:
            return text.replace(rb"\u0000", rb"\u")

        masked = _DECODER.decode(data.replace(rb"\u", rb"\u0000")).items()
        return cls(
            {json.loads(restore(dump(name))): msgspec.Raw(restore(bytes(raw))) for name, raw in masked}
        )

    def raw(self, name: str) -> bytes:
        return bytes(self.values.get(name, b""))

    def get(self, name: str) -> Any:
        try:
            return json.loads(self.raw(name).decode() or "null")
        except ValueError:  # such as a number of more digits than Python converts
            raise InvalidJson(f"`{name}` cannot be read") from None

    def __setitem__(self, name: str, value: object) -> None:
        self.values[name] = msgspec.Raw(dump(value))

    def clear(self) -> None:
        self.values.clear()

    def __bytes__(self) -> bytes:
        pieces = [piece for name, raw in self.values.items() for piece in (b",", dump(name), b":", raw)]
        return b"".join([b"{", *pieces[1:], b"}"])
