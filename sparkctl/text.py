"""A text file, however it was saved."""

import codecs

from sparkctl.errors import ConfigError


def decode_text(data: bytes, file: str) -> str:
    is_utf_16 = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        return data.decode("utf-16" if is_utf_16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ConfigError(
            f"{file}:{line}: this is not UTF-8 or UTF-16 text; save the file as UTF-8"
        ) from error
