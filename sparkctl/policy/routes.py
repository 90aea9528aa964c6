"""The routes by which a server may show that it works: what each is asked, and what its reply means."""

import io
import json
import re
import wave
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sparkctl.config.workload import Workload
from sparkctl.engines.base import words_of
from sparkctl.engines.flags import find
from sparkctl.wire.requests import HttpReply

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
TRANSCRIPTIONS, SPEECH = "/v1/audio/transcriptions", "/v1/audio/speech"
HEALTH = "/health"
PROBE_TOKENS = 2
# An older vLLM takes no limit on a transcription, and Whisper hears a few words in silence.
TRANSCRIBED_TOKENS = 64

_RERANK = {"query": "Hi", "documents": ["Hello"]}
_FIELDS: Mapping[str, Mapping[str, object]] = {
    EMBEDDINGS: {"input": "Hi"},
    "/v1/rerank": _RERANK,
    "/rerank": _RERANK,
    "/score": {"text_1": "Hi", "text_2": "Hello"},
    "/classify": {"input": "Hi"},
    "/v1/classify": {"input": "Hi"},
    "/pooling": {"input": "Hi"},
    SPEECH: {"input": "Hi."},
}
GENERATING = (CHAT, COMPLETIONS)
OTHERS = (*(route for route in _FIELDS if route != SPEECH), TRANSCRIPTIONS, SPEECH)
_BOUNDARY = "sparkctl-probe"
_SAYS_NO_COMPLETIONS = re.compile(
    r"--(runner[ =]pooling|(task|convert)[ =](embed|score|classify|reward)|is-embedding|embeddings?(?!\S)|rerank)"
)
# vLLM's words (renderers/hf.py), those of transformers, which SGLang passes on, and their plain kin.
_NO_TEMPLATE = re.compile(
    r"(?i)default chat template is no longer allowed|chat[ _]template (is )?(not (set|found|defined)|missing)"
    r"|(no|without a|not (have|define) a|missing) chat[ _]template"
)
_CHAT_FLAGS = ("--chat-template", "--tool-call-parser", "--reasoning-parser", "--enable-auto-tool-choice")
_CHAT_NAME = re.compile(r"(?i)(?<![a-z])(instruct|chat|it)(?![a-z])")


class Question(NamedTuple):
    body: str
    tokens: int = 0
    """The most that the answer adds to the engine's count."""
    content_type: str = "application/json"


def routes_to_try(settings: Workload, known: str | None, chat_failed: bool) -> Sequence[str]:
    """List the routes to probe: the one that the server has answered on, or all of them until it has."""
    if known == CHAT or chat_failed:
        return GENERATING
    if known:
        return (known,)
    # llama.cpp lets an embedding model chat, and what comes out is nonsense.
    completes_nothing = _SAYS_NO_COMPLETIONS.search(" ".join(words_of(settings)))
    return (*OTHERS, *GENERATING) if completes_nothing else (*GENERATING, *OTHERS)


def question(route: str, model: str) -> Question:
    """The cheapest request that takes the model through a step."""
    if route in GENERATING:
        return completion(route, model, "Hi", PROBE_TOKENS)
    if route != TRANSCRIPTIONS:
        return Question(json.dumps({"model": model, **_FIELDS[route]}))
    parts = {
        'name="model"': model,
        'name="max_completion_tokens"': str(PROBE_TOKENS),
        'name="file"; filename="silence.wav"\r\nContent-Type: audio/wav': _silence(),
    }
    body = "".join(
        f"--{_BOUNDARY}\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n"
        for head, value in parts.items()
    )
    return Question(
        f"{body}--{_BOUNDARY}--\r\n", TRANSCRIBED_TOKENS, f"multipart/form-data; boundary={_BOUNDARY}"
    )


def completion(route: str, model: str, prompt: str, tokens: int, **more: object) -> Question:
    asked = {"messages": [{"role": "user", "content": prompt}]} if route == CHAT else {"prompt": prompt}
    return Question(json.dumps({"model": model, **asked, "max_tokens": tokens, **more}), tokens)


def _silence() -> str:
    """Return a fifth of a second of silent audio, as text that the node turns back into the same bytes."""
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(6400))
    return file.getvalue().decode(errors="surrogateescape")


def document_in(reply: HttpReply) -> Any:
    try:
        return json.loads(reply.body)
    except (ValueError, RecursionError):
        return None


def is_answer(route: str, reply: HttpReply) -> bool:
    if reply.status != 200:
        return False
    document = document_in(reply)
    if route in (*GENERATING, EMBEDDINGS):
        return isinstance(document, dict) and bool(document.get("choices") or document.get("data"))
    if isinstance(document, dict):
        return bool(document) and not document.get("error") and document.get("object") != "error"
    return bool(document) or (route == SPEECH and bool(reply.body))


def wants_other_fields(route: str, reply: HttpReply) -> bool:
    """Return True if the route exists, and wants what only its clients know, such as the name of a voice."""
    return route in OTHERS and (reply.status == 422 or (route == SPEECH and reply.status == 400))


def is_busy(reply: HttpReply) -> bool:
    """Return True if the server may answer later. A connection closed with no reply means a crash instead."""
    if reply.status is None:
        return "closed connection" not in reply.body
    return reply.status in (429, 503)


def is_absent(reply: HttpReply) -> bool:
    """Return True if the server has no such route, or has it only for another kind of model."""
    if reply.status == 404:
        return not re.search(r"(?i)model.*(does not exist|not found)", reply.body)
    return reply.status in (405, 501) or bool(re.search(r"The model does not support .* API", reply.body))


def describe(path: str, reply: HttpReply) -> str:
    body = " ".join(reply.body.split())[:300]
    return f"{path}: {body}" if reply.status is None else f"{path} answered {reply.status} {body}".strip()


def may_be_a_base_model(chat: HttpReply) -> bool:
    return is_absent(chat) or bool(_NO_TEMPLATE.search(chat.body))


def why_it_should_chat(settings: Workload, template_file: str | None) -> str | None:
    """What shows that a model is made for chat, although its engine has no template for it."""
    if template_file:
        return f"the model has a chat template in {template_file}"
    if flag := next((flag for flag in _CHAT_FLAGS if find(words_of(settings), flag) is not None), None):
        return f"the profile has {flag}"
    if word := _CHAT_NAME.search((settings.model or "").rstrip("/").rpartition("/")[2]):
        return f'the model has "{word[0]}" in its name'
    return None
