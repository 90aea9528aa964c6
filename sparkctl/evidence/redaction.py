"""Takes secrets and serial numbers out of what is about to be shared."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from sparkctl.node.masking import masked

# A word that is valid wherever a name is, so that the facts can still be read.
MASK = "REDACTED"
# A shorter secret is masked where its name gives it away. Everywhere else it would match ordinary words.
SHORTEST = 6
_WORDS = r"(?:token|api_?key|key|secret|password|passwd|credentials?|secrets_digest)"
_NAME = rf"(?:[\w-]{{0,60}}[_-])?{_WORDS}"
SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
# In each, the first group stays and the rest goes.
PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
        r"\b(Bearer )[\w.~+/=-]{6,}",
        r"()\b(?:hf_[A-Za-z0-9]{20,}|(?:sk|nvapi)-[\w-]{16,}|gh[pousr]_\w{20,})",
        r"(://[^\s/:@]*:)[^\s/@]+(?=@)",
        rf"((?<![\w-])-{{0,2}}{_NAME}(?:=|[\"']: ?)\[?[\"']?)(?!None\b|null\b)[^\s\"',;&)\]]+",
        rf"((?<![\w-])--{_NAME} +[\"']?)(?!-)[^\s\"']+",
        r"(serial[ _-]?(?:number|no|num)?[\"']?[ \t]*[:=][ \t]*[\"']?)[\w.-]+",
        r"((?:Module ID|GPU PDI|Board Part Number)[ \t]*:[ \t]*)\S+",
        r"(GPU-|UUID=)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        r"(?<![\w:])()[0-9a-f]{2}(?::[0-9a-f]{2}){5,}(?![\w:])",
    )
]
# An IPv6 address that a node made up for itself holds its card's MAC.
_MADE_FROM_A_MAC = re.compile(r"[0-9a-f]{1,4}:[0-9a-f]{0,2}ff:fe[0-9a-f]{2}:[0-9a-f]{1,4}\b", re.IGNORECASE)


def named_secrets(document: Any) -> Iterator[str]:
    """The values that a key or a flag before them calls a secret."""
    if isinstance(document, dict):
        for key, value in document.items():
            if _names_a_secret(key, value):
                yield value
            yield from named_secrets(value)
    elif isinstance(document, list | tuple):
        for before, value in zip([None, *document], document, strict=False):
            flag, _, attached = value.partition("=") if isinstance(value, str) else ("", "", "")
            if _names_a_secret(flag, attached):
                yield attached
            if _is_flag(before) and _names_a_secret(before, value):
                yield value
            yield from named_secrets(value)


def _is_flag(word: object) -> bool:
    return isinstance(word, str) and word.startswith("-")


def _names_a_secret(name: object, value: object) -> bool:
    return bool(isinstance(name, str) and isinstance(value, str) and value and SECRET_NAME.fullmatch(name))


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        known = (line.encode(errors="replace") for line in lines if len(line) >= SHORTEST)
        self._known = sorted(known, key=len, reverse=True)

    def text(self, text: str) -> str:
        data = text.encode(errors="replace")
        for secret in self._known:
            data = masked(data, secret, MASK.encode())
        text = data.decode(errors="replace")
        for pattern in PATTERNS:
            text = pattern.sub(rf"\g<1>{MASK}", text)
        return _MADE_FROM_A_MAC.sub("0000:0000:0000:0001", text)

    def document(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self.text(key): MASK if _names_a_secret(key, item) else self.document(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            pairs = zip([None, *value], value, strict=False)
            return [
                MASK if _is_flag(flag) and _names_a_secret(flag, item) else self.document(item)
                for flag, item in pairs
            ]
        return self.text(value) if isinstance(value, str) else value
