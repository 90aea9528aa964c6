"""The OpenAI-style API that the stand-ins share. Each engine adjusts it by subclassing."""

import itertools
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ..state import Json
from . import tasks
from .answers import THOUGHT, answer_to
from .completion import Completion
from .group import Group, PeerLost
from .rank import Failure, Rank
from .server import Reply as Reply
from .server import Server
from .traits import VARIABLE, Traits

PREFILL_CHUNK = 512
STEP_SECONDS = 0.05
FULL_CLOCK_MHZ = 2400
# So 16 requests together get about five times the tokens of one, as owners have measured.
COST_OF_A_NEIGHBOUR = 0.15
QWEN_EFFORTS = "low,medium,xhigh"
NO_TEMPLATE = (
    "As of transformers v4.44, default chat template is no longer allowed, "
    "so you must provide a chat template if the tokenizer does not define one."
)
NO_VOCABULARY = "error downloading or loading vocab file: failed to download or load vocab file"


def error(status: int, message: str, kind: str = "invalid_request_error") -> Reply:
    return Reply(status, {"error": {"message": message, "type": kind, "code": status}})


class Api(Server):
    healthy = Reply(200, {"status": "ok"})
    no_metrics = Reply(404, {"detail": "Not Found"})
    checks_model_name = False

    def __init__(self, rank: Rank, group: Group, name: str, key: str | None, context: int) -> None:
        super().__init__(rank)
        self.group = group
        self.name = name
        self.key = key
        self.context = context
        self.kv_tokens = 0
        self.has_metrics = True
        self.active = self.holding_cache = self.completed = self.prompt_tokens = self.generated_tokens = 0
        # Only some engines count a prompt's tokens while they are still reading it.
        self.prefilled_tokens = self.prefill_steps = 0
        self.traits = self.usual_traits().changed_by(rank.env.get(VARIABLE, ""))
        self._counting, self._only_slot = threading.Lock(), threading.Lock()
        self._products = itertools.count(1)

    def usual_traits(self) -> Traits:
        return Traits(efforts=QWEN_EFFORTS if "qwen" in self.name.lower() else "")

    def needs_key(self, path: str) -> bool:
        return path not in ("/health", "/metrics")

    def metrics(self) -> dict[str, float]:
        return {}

    def health(self) -> Reply:
        return self.healthy

    def card(self) -> Json:
        return {
            "id": self.name,
            "object": "model",
            "owned_by": self.rank.engine,
            "max_model_len": self.context,
        }

    def peer_lost(self) -> None:
        threading.Event().wait()

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        if self.key and self.needs_key(path) and authorization != f"Bearer {self.key}":
            return error(401, "Invalid API Key", "authentication_error")
        if (method, path) == ("GET", "/health"):
            return self.health()
        if (method, path) == ("GET", "/v1/models"):
            return Reply(200, {"object": "list", "data": [self.card()]})
        if (method, path) == ("GET", "/metrics"):
            text = "".join(f"{name} {value}\n" for name, value in self.metrics().items())
            return Reply(200, text) if self.has_metrics else self.no_metrics
        if method == "POST" and self.traits.task:
            return self._do_task(path, body)
        if method == "POST" and path in ("/v1/chat/completions", "/v1/completions"):
            return self._complete(body, chat="chat" in path)
        return error(404, "Not Found", "not_found_error")

    def refusal(self, request: Json) -> str | None:
        """Why this engine, or the model's template, gives 400 for a request."""
        effort = (request.get("chat_template_kwargs") or {}).get("reasoning_effort")
        effort = effort or request.get("reasoning_effort")
        if effort and self.traits.efforts and effort not in self.traits.efforts.split(","):
            return f"Unexpected reasoning effort {effort}"
        return None

    def _do_task(self, path: str, body: bytes) -> Reply:
        if (work := tasks.ROUTES.get(self.traits.task, {}).get(path)) is None:
            return tasks.NO_SUCH_ROUTE
        try:
            document = work(self.name, body)
        except (ValueError, LookupError, TypeError, AttributeError) as problem:
            return error(400, str(problem), "BadRequestError")
        self._generate(len(body.split()), 0)
        return Reply(200, document)

    def _complete(self, body: bytes, chat: bool) -> Reply:
        if chat and self.traits.no_template:
            return error(400, NO_TEMPLATE, "BadRequestError")
        if chat and self.traits.vocabulary and not os.path.exists(self.traits.vocabulary):
            return error(500, NO_VOCABULARY, "InternalServerError")
        try:
            request = json.loads(body)
            prompt = len(json.dumps(request["messages" if chat else "prompt"]).split())
            limit = int(request.get("max_completion_tokens") or request.get("max_tokens") or 1000)
            refusal, completion = self.refusal(request), self._write(request, limit, chat)
        except (ValueError, LookupError, TypeError, AttributeError):
            return error(400, f"the body must be JSON with {'messages' if chat else 'a prompt'}")
        if self.checks_model_name and request.get("model") not in (None, "", self.name):
            return error(404, f"The model `{request['model']}` does not exist.", "NotFoundError")
        if refusal:
            return error(400, refusal)
        count = len(completion.tokens)
        usage = {"prompt_tokens": prompt, "completion_tokens": count, "total_tokens": prompt + count}
        if not request.get("stream"):
            self._generate(prompt, count)
            return Reply(200, completion.whole(usage))
        with_usage = (request.get("stream_options") or {}).get("include_usage") and not self.traits.no_usage
        return Reply(200, completion.chunks(self._steps(prompt, count), usage if with_usage else None))

    def _write(self, request: Json, limit: int, chat: bool) -> Completion:
        sentence = f"This is a simulated answer from {self.name} on {self.group.size} simulated Spark(s)."
        answer = answer_to(request, self.traits, self._products, sentence)
        # vLLM renamed the field, and the others did not.
        field = "reasoning" if self.rank.engine == "vllm" else "reasoning_content"
        thought = THOUGHT if chat and self.traits.thinks else ""
        name = "another-model" if self.traits.wrong_name else self.name
        return Completion(name, answer, (field, thought), limit, chat)

    def _generate(self, prompt: int, generated: int) -> None:
        for _ in self._steps(prompt, generated):
            pass

    def _steps(self, prompt: int, generated: int) -> Iterator[slice]:
        """Each chunk's share of the tokens, when it is due."""
        with self._counting:
            self.active += 1
        try:
            with self._only_slot if self.traits.no_batching else nullcontext():
                self.group.step()
                with self._holding_cache():
                    self._take_long()
                    with self._counting:
                        self.prefilled_tokens += prompt
                        self.prompt_tokens += prompt
                    yield from self._decode(generated)
        except PeerLost:
            self.peer_lost()
        finally:
            with self._counting:
                self.active -= 1
        with self._counting:
            self.completed += 1

    @contextmanager
    def _holding_cache(self) -> Iterator[None]:
        """From a request's first step, which a hung group never takes."""
        with self._counting:
            self.holding_cache += 1
        try:
            yield
        finally:
            with self._counting:
                self.holding_cache -= 1

    def _decode(self, generated: int) -> Iterator[slice]:
        stuck = self.rank.fault("stuck-clock")
        speed = self.traits.speed * (min(1, stuck["mhz"] / FULL_CLOCK_MHZ) if stuck else 1)
        cost = 1 if self.traits.takes_turns else 0 if self.traits.no_batching else COST_OF_A_NEIGHBOUR
        due = time.monotonic()
        for start in range(0, generated, self.traits.tokens_per_chunk):
            count = min(self.traits.tokens_per_chunk, generated - start)
            due += count / speed * (1 + cost * (self.active - 1))
            time.sleep(max(0, due - time.monotonic()))
            if self.client_has_left():
                raise ConnectionAbortedError
            with self._counting:
                self.generated_tokens += count
            yield slice(start, start + count)

    def _take_long(self) -> None:
        while held := self.rank.hardware.read()["faults"].keys() & {"long-prefill", "slow-answer"}:
            if self.client_has_left():
                raise ConnectionAbortedError
            self.group.step()
            with self._counting:
                if "long-prefill" in held:
                    self.prefilled_tokens += PREFILL_CHUNK
                    self.prefill_steps += 1
                else:
                    self.generated_tokens += 1
            time.sleep(STEP_SECONDS)


def read_key_file(rank: Rank, name: str | None) -> str | None:
    if name is None:
        return None
    path = rank.view.find(name)
    if path is None or not path.is_file():
        raise Failure(f"error: failed to open file '{name}'")
    return path.read_text().strip()
