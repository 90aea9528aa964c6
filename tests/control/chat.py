"""The OpenAI API of the models in memory, for `test`, `bench` and `compare`, which ask an engine directly.

A model makes `SPEED` tokens a second for each request, reads 2,000 a second, and has a token for each word.
"""

import asyncio
import contextlib
import json
from types import SimpleNamespace

from sparkctl.measure.client import Client
from tests.control.engines import Model

PREFILL = 2000


class Session:
    """It stands in for the TCP connections to the Sparks."""

    def __init__(self, sparks):
        self.sparks, self.bodies = sparks, []
        self.jitter = lambda: 1.0

    @contextlib.asynccontextmanager
    async def connect(self, url, key, timeout, headers, tunnel=None):
        yield Client(self, url, key, timeout)

    @contextlib.asynccontextmanager
    async def request(self, method, url, json, allow_redirects):
        ranks = (rank for spark in self.sparks for rank in spark.running() if isinstance(rank, Model))
        if (model := next((rank for rank in ranks if f":{rank.port}/" in url), None)) is None:
            raise ConnectionRefusedError(111, "")
        self.bodies += filter(None, [json])
        model.open_requests += bool(json)
        try:
            content = SimpleNamespace(iter_any=lambda: self._answer(model, json))
            yield SimpleNamespace(status=200, content_type="text/event-stream", content=content)
        finally:
            model.open_requests -= bool(json)

    async def _answer(self, model, body):
        if body is None:
            yield b'{"data": [{"id": "small"}]}'
            return
        read, tokens = len(body["messages"][0]["content"].split()), body.get("max_tokens", 8)
        said = "49" if body.get("reasoning_effort") == model.env.get("WRONG_AT", "") else "48"
        decoding = tokens / float(model.env.get("SPEED", 50)) * self.jitter()
        usage = {"completion_tokens": tokens, "prompt_tokens": read}
        for seconds, text, finish in ((read / PREFILL, "It is ", None), (decoding, said, "stop")):
            ends = asyncio.get_running_loop().time() + seconds
            # In steps too short for the virtual clock to delay.
            while (left := ends - asyncio.get_running_loop().time()) > 0:
                await asyncio.sleep(min(left, 0.1))
            if not model.works():
                raise ConnectionResetError(104, "")
            model.tokens += tokens if finish else 0
            choice = {"delta": {"content": text}, "finish_reason": finish}
            yield f"data: {json.dumps({'choices': [choice], 'usage': usage if finish else None})}\n\n".encode()
        yield b"data: [DONE]\n\n"
