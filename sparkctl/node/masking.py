"""Finds a secret in text, also where a program has escaped it for JSON, a repr, a shell, a URL or HTML.

Programs differ in which characters they escape, and escape what is escaped already. So letters and digits are matched
as they are, and each other character in any of its spellings.
"""

import base64
import functools
import re

QUOTING = "\\\"'"
# Four layers of JSON put 15 backslashes before a quote mark.
MAX_GROWTH = 16
# The base64 of anything shorter would match ordinary text.
SHORTEST_IN_BASE64 = 12
ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}
LETTERS = {"\t": "t", "\b": "b", "\f": "f", "\a": "a", "\x1b": "e"}
_BACKSLASH = r"(?:\\|%5[Cc])"
_AFTER_BACKSLASH = r"(?:(?<=\\)|(?<=%5C))"


def masked(text: bytes, secret: bytes, mask: bytes) -> bytes:
    if not secret.isalnum() and _longest_word(secret) in text:
        text = _pattern(secret).sub(mask, text)
    for spelling in (secret, *_in_base64(secret)):
        text = text.replace(spelling, mask)
    return text


@functools.lru_cache(maxsize=1024)
def _longest_word(secret: bytes) -> bytes:
    return max(re.split(rb"[^A-Za-z0-9]+", secret), key=len)


@functools.lru_cache(maxsize=1024)
def _pattern(secret: bytes) -> re.Pattern[bytes]:
    parts = []
    for word, quoting, other in re.findall(r"""(?s)([A-Za-z0-9]+)|([\\"']+)|(.)""", secret.decode()):
        if (
            quoting
        ):  # a shell spells one quote mark with several others, so a run of them is matched as a whole
            any_of_them = "|".join(map(_spellings, QUOTING))
            parts.append(f"(?>(?:{any_of_them}){{1,{len(quoting) * MAX_GROWTH}}})")
        else:
            parts.append(word or f"(?>{_BACKSLASH}{{0,{MAX_GROWTH}}})(?:{_spellings(other)})")
    return re.compile("".join(parts).encode())


def _spellings(character: str) -> str:
    code, data, more = ord(character), character.encode(), f"{_BACKSLASH}{{1,{MAX_GROWTH}}}"
    utf16 = character.encode("utf-16-be").hex(" ", 2).split()
    escapes = [
        more.join(f"u{unit}" for unit in utf16),
        more.join(f"(?:x{byte:02x}|{byte:03o})" for byte in data),
        rf"[xu]\{{?0*{code:x}\}}?",
        *LETTERS.get(character, ""),
    ]
    names = "|".join(filter(None, [f"#0*{code}", f"#x0*{code:x}", ENTITIES.get(character)]))
    encoded = [
        f"{_AFTER_BACKSLASH}(?:{'|'.join(escapes)})",
        "".join(f"%(?:25)*{byte:02x}" for byte in data),
        f"&(?:amp;)*(?:{names});",
        *([r"\+", "%2b"] if character == " " else []),
    ]
    return f"(?i:{'|'.join(encoded)})|{re.escape(character)}"


@functools.lru_cache(maxsize=1024)
def _in_base64(secret: bytes) -> tuple[bytes, ...]:
    """As in a Basic header. Its letters depend on where in a group of three bytes the secret begins."""
    if len(secret) < SHORTEST_IN_BASE64:
        return ()
    rests = (secret[skipped:] for skipped in range(3))
    return tuple(base64.b64encode(rest[: len(rest) // 3 * 3]) for rest in rests)
