"""A request that fails gets an HTTP status and `{code, message, remedy}`."""

from enum import StrEnum, auto
from typing import NamedTuple, Self

from sparkctl.documents import Document
from sparkctl.errors import Exit, SparkctlError


class ErrorCode(StrEnum):
    INVALID_REQUEST = auto()
    INVALID_CONFIG = auto()
    NOT_FOUND = auto()
    NO_ROUTE = auto()
    WRONG_METHOD = auto()
    TOO_LARGE = auto()
    SOCKET_ONLY = auto()
    UNAUTHORIZED = auto()
    VIEW_ONLY = auto()
    WRONG_SITE = auto()
    TOO_MANY_ATTEMPTS = auto()
    REFUSED = auto()
    OTHER_VERSION = auto()
    FAILED = auto()
    INTERNAL = auto()
    # The client raises these itself.
    NO_DAEMON = auto()
    DAEMON_GONE = auto()
    DAEMON_SILENT = auto()
    TIMED_OUT = auto()


class Meaning(NamedTuple):
    status: int
    exit: Exit
    remedy: str
    """For an error that brings none of its own."""


_SEE_OPENAPI = "GET /api/v1/openapi.json describes every route"
_SEE_LOG = "`sparkctl events` and the daemon's log may say more"
MEANINGS = {
    ErrorCode.INVALID_REQUEST: Meaning(400, Exit.USAGE, _SEE_OPENAPI),
    ErrorCode.INVALID_CONFIG: Meaning(422, Exit.USAGE, "correct the name or the file, and ask again"),
    ErrorCode.NOT_FOUND: Meaning(404, Exit.USAGE, "check the id"),
    ErrorCode.NO_ROUTE: Meaning(404, Exit.USAGE, _SEE_OPENAPI),
    ErrorCode.WRONG_METHOD: Meaning(405, Exit.USAGE, _SEE_OPENAPI),
    ErrorCode.TOO_LARGE: Meaning(413, Exit.USAGE, "split the work into several requests"),
    ErrorCode.SOCKET_ONLY: Meaning(403, Exit.REFUSED, "ask on the daemon's Unix socket"),
    ErrorCode.UNAUTHORIZED: Meaning(401, Exit.REFUSED, "`sparkctl web token` prints a token"),
    ErrorCode.VIEW_ONLY: Meaning(403, Exit.REFUSED, "`sparkctl web`, without --view, gives one that may act"),
    ErrorCode.WRONG_SITE: Meaning(403, Exit.REFUSED, "use the address that `sparkctl web` prints"),
    ErrorCode.TOO_MANY_ATTEMPTS: Meaning(429, Exit.REFUSED, "try again in a minute"),
    ErrorCode.REFUSED: Meaning(409, Exit.REFUSED, "nothing was changed; ask again once the cause is gone"),
    ErrorCode.OTHER_VERSION: Meaning(409, Exit.REFUSED, "any sparkctl command replaces an older daemon"),
    ErrorCode.FAILED: Meaning(500, Exit.FAILED, _SEE_LOG),
    ErrorCode.INTERNAL: Meaning(500, Exit.FAILED, _SEE_LOG),
    ErrorCode.NO_DAEMON: Meaning(503, Exit.FAILED, "`sparkctl status` starts it"),
    ErrorCode.DAEMON_GONE: Meaning(502, Exit.FAILED, "`sparkctl status` starts another"),
    ErrorCode.DAEMON_SILENT: Meaning(504, Exit.FAILED, "kill the daemon; `sparkctl status` starts another"),
    ErrorCode.TIMED_OUT: Meaning(504, Exit.FAILED, "the operation goes on, so wait again or cancel it"),
}


class ApiError(SparkctlError):
    """`code` is for a program, `message` says what went wrong, and `remedy` what to do about it."""

    def __init__(
        self, code: ErrorCode, message: str, remedy: str | None = None, traceback: str | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.traceback = code, message, traceback
        self.status, self.exit, usual_remedy = MEANINGS[code]
        self.remedy = remedy or usual_remedy
        self.headers = {"WWW-Authenticate": "Bearer"} if code is ErrorCode.UNAUTHORIZED else {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.code, self.message, self.remedy, self.traceback)

    def to_document(self) -> Document:
        document = {"code": self.code, "message": self.message, "remedy": self.remedy}
        return document | ({"traceback": self.traceback} if self.traceback else {})

    @classmethod
    def from_document(cls, document: Document) -> Self:
        """A code that only a later daemon knows becomes `failed`."""
        code = ErrorCode(document["code"]) if document["code"] in MEANINGS else ErrorCode.FAILED
        return cls(code, document["message"], document["remedy"], document.get("traceback"))
