"""Pictures of one colour, for the check of vision."""

import base64
import struct
import zlib

COLOURS = {"green": (0, 170, 0), "blue": (0, 0, 255)}
SIDE = 224


def square(colour: str) -> str:
    """A PNG in a `data:` URL, since Flare fetches no remote image."""
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + bytes(COLOURS[colour]) * SIDE) * SIDE)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in ((b"IHDR", header), (b"IDAT", rows), (b"IEND", b""))
    )
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
