"""Takes the secrets out of each reply that goes over TCP. A release, a log or a dry run may hold some."""

import asyncio
import functools
from collections.abc import Hashable, Iterable

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.documents import Document
from sparkctl.evidence.redaction import Redactor
from sparkctl.evidence.secrets import known_secrets, secrets_of_release

# Finding the secrets reads files. A launch or an edit of cluster.yaml has them found again at once.
KEPT_FOR = 30.0
# These hold no text of the owner's, or else the very token that was asked for.
LEFT_ALONE = ("openapi", "sign_in")
# The keys under which a reply names a release whose settings it shows, however long ago that ran.
RELEASES_SHOWN = {"release": ("id",), "diff": ("from", "to")}


class _RememberingRedactor(Redactor):
    """Most of what a page polls for is the same text as last time."""

    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__(secrets)
        self._text = functools.lru_cache(maxsize=8192)(super().text)

    def text(self, text: str) -> str:
        return self._text(text)


class Masking:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._found_for: Hashable = None
        self._secrets: frozenset[str] = frozenset()
        self._redactor = _RememberingRedactor(())
        self._overview: tuple[Document, Document] = ({}, {})

    async def of(self, route: str, reply: Document) -> Document:
        if route in LEFT_ALONE:
            return reply
        if route == "overview" and reply is self._overview[0]:  # every open page gets the same one
            return self._overview[1]
        self._find_secrets()
        redactor: Redactor = self._redactor
        if keys := RELEASES_SHOWN.get(route):
            own = (secret for key in keys for secret in secrets_of_release(self._context, reply[key]))
            redactor = Redactor([*self._secrets, *own])
        # A history's points are numbers, and there are tens of thousands.
        texts = {key: value for key, value in reply.items() if (route, key) != ("history", "series")}
        masked: Document = reply | await asyncio.to_thread(redactor.document, texts)
        if route == "overview":
            self._overview = reply, masked
        return masked

    def _find_secrets(self) -> None:
        context = self._context
        now = (context.store.generation, id(context.config.current), monotonic() // KEPT_FOR)
        if now != self._found_for:
            secrets, self._found_for = frozenset(known_secrets(context)), now
            if secrets != self._secrets:
                self._secrets, self._redactor = secrets, _RememberingRedactor(secrets)
