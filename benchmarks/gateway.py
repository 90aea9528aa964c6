"""`python -m benchmarks.gateway`: what the gateway adds, against going direct to a loopback server in the same run."""

import asyncio
import json
import multiprocessing
import socket
import statistics
import tempfile
import time

import aiohttp
import psutil
from aiohttp import web

from sparkctl.gateway.table import Backend, Route, Rules
from tests.support.gateway import CHAT, Standalone

REQUESTS = 1000
ROUNDS = 3
RATE = 100
TOKENS = 300
RULES = Rules("medium", {"high": "xhigh"}, drop_strict=True, sampling={"temperature": 0.7})
TOOL = {"type": "function", "function": {"name": "read", "strict": True, "parameters": {"type": "object"}}}
QUESTION = {"model": "default", "messages": [{"role": "user", "content": "word " * 200}], "tools": [TOOL]}
HISTORY = [{"role": "assistant", "content": "word " * 600, "reasoning": "word " * 200}] * 100
HEAD = {"id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 1, "model": "served"}


def event(**fields):
    return f"data: {json.dumps(HEAD | fields)}\n\n".encode()


async def complete(request):
    """Every token is reasoning, so that every event is rewritten in full."""
    body = await request.json()
    if not body.get("stream"):
        return web.json_response(HEAD | {"choices": [{"message": {"content": "Yes.", "reasoning": "Hm."}}]})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    began, token = time.monotonic(), event(choices=[{"index": 0, "delta": {"reasoning": " word"}}])
    for number in range(body["max_tokens"]):
        await asyncio.sleep(began + number / RATE - time.monotonic())
        await response.write(token)
    await response.write_eof(event(choices=[], usage={"completion_tokens": body["max_tokens"]}))
    return response


async def models(request):
    return web.json_response({"data": [{"id": "served"}]})


def listen():
    """Made as TCP by name, without which asyncio would leave Nagle's delay on."""
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    return listener


def serve(listener):
    app = web.Application()
    app.add_routes([web.post(CHAT, complete), web.get("/v1/models", models)])
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


async def first_bytes(session, url, **fields):
    began = time.perf_counter()
    async with session.post(url + CHAT, json=QUESTION | fields, raise_for_status=True) as reply:
        await reply.content.readany()
        took = time.perf_counter() - began
        await reply.read()
    return took * 1000


async def tokens_per_second(session, url, streams):
    async def one():
        async with session.post(url + CHAT, json=QUESTION | {"stream": True, "max_tokens": TOKENS}) as reply:
            *tokens, usage, _ = (await reply.read()).split(b"\n\n")
        assert len(tokens) == json.loads(usage.removeprefix(b"data:"))["usage"]["completion_tokens"]
        return len(tokens)

    began = time.perf_counter()
    return sum(await asyncio.gather(*(one() for _ in range(streams)))) / (time.perf_counter() - began)


async def measure(direct, gateway, process):
    """The two ways take turns, so that whatever else the machine does falls on both."""
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers={"x-api-key": "key"}) as session:
        for what, fields in (
            ("a whole answer", {}),
            ("a stream's first token", {"stream": True, "max_tokens": 1}),
            ("a whole answer to 100 turns, 400 KB in all", {"messages": HISTORY}),
        ):
            pairs = [
                [await first_bytes(session, url, **fields) for url in (direct, gateway)]
                for _ in range(REQUESTS)
            ]
            alone, through = (statistics.quantiles(times, n=100) for times in zip(*pairs, strict=True))
            print(
                f"{what}: median {alone[49]:.2f} ms direct, {through[49] - alone[49]:.2f} ms added "
                f"({through[98] - alone[98]:.2f} ms at the 99th percentile)"
            )
        for streams in (16, 160):
            spent = sum(process.cpu_times()[:2])
            pairs = [
                [await tokens_per_second(session, url, streams) for url in (direct, gateway)]
                for _ in range(ROUNDS)
            ]
            alone, through = map(statistics.median, zip(*pairs, strict=True))
            each = (sum(process.cpu_times()[:2]) - spent) / (ROUNDS * streams * TOKENS)
            print(
                f"{streams} streams of {RATE} tokens/s: {alone:.0f} tokens/s direct, {through:.0f} through it "
                f"({through / alone:.1%}), with {each * 1e6:.0f} µs of its CPU for a token"
            )
    print(f"resident afterwards: {process.memory_info().rss / 2**20:.0f} MiB")


def main():
    with listen() as listener, tempfile.TemporaryDirectory() as folder:
        server = multiprocessing.Process(target=serve, args=(listener,), daemon=True)
        server.start()
        gateway = Standalone(folder)
        try:
            (keys := gateway.home.config / "key").write_text("key")
            host, port = listener.getsockname()
            state = gateway.tell(
                Route("llm", "llm", target=Backend(1, host, port), rules=RULES), key_file=str(keys)
            )
            asyncio.run(measure(f"http://{host}:{port}", gateway.url, psutil.Process(state["pid"])))
        finally:
            gateway.close()
            server.kill()


if __name__ == "__main__":
    main()
