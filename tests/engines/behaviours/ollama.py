"""The trial of Ollama, on the CPU."""

import re

from tests.engines.behaviours.vllm import CHAT, GENERATING, message_events, statuses
from tests.sim.driving import Engine

PORT = 11434


def serving(subject):
    def ask(path, body=None):
        return subject.ask(path, body, port=PORT)

    def loaded():
        return {model["name"]: model["size_vram"] for model in ask("/api/ps")[1]["models"]}

    spark = subject.sim.sparks[0]
    address = f"{spark.address}:{PORT}"
    server = Engine(spark, f"{subject.ollama} serve", OLLAMA_HOST=address, **subject.ollama_env)
    subject.until_logged(server, "Listening on")
    yield "it logs that it is listening", f'msg="Listening on {address} (version 0.24.0)"' in server.log
    subject.give_models(spark, f"http://{address}")
    cards = ask("/v1/models")[1]["data"]
    ages = [card["created"] for card in cards]
    yield "the newest model is listed first", len(set(ages)) > 1 and ages == sorted(ages, reverse=True)
    yield "`small` is listed as", next(card["id"] for card in cards if card["id"].startswith("small"))
    question = {"model": "small", **GENERATING[CHAT]}
    yield "the name in the answer to `small`", ask(CHAT, question)[1]["model"]
    yield "the routes", statuses(subject, port=PORT)
    yield "the events of an Anthropic stream", message_events(subject, port=PORT)
    yield "the pages", {path: ask(path)[0] for path in ("/api/version", "/health", "/metrics")}
    status, refusal = ask(CHAT, question | {"model": "another"})
    yield "an unknown model", (status, refusal["error"]["type"])
    status, refusal = ask(CHAT, question | {"reasoning_effort": "low"})
    yield "an effort, for a model that cannot think", (status, refusal["error"]["message"])
    yield "the effort `none`", ask(CHAT, question | {"reasoning_effort": "none"})[0]
    yield "loaded after a request, with its bytes on the GPU", loaded()
    ask("/api/generate", {"model": "small", "prompt": "Hello", "stream": False, "keep_alive": 0})
    subject.wait(lambda: not loaded(), "the model to be unloaded")
    yield "loaded after a request with `keep_alive: 0`", loaded()
    subject.until_logged(server, '"/api/generate"')
    line = r'^\[GIN\] \d{4}/\d\d/\d\d - \d\d:\d\d:\d\d \| (\d+) \| +[\d.]+\w+ \| +(\S+) \| (\w+) +("/api/generate")$'
    status, client, method, path = re.findall(line, server.log, re.MULTILINE)[-1]
    yield "that request in the access log", [status, client, f"{method} {path}"]
    server.process.terminate()
    yield "SIGTERM: it exits with", server.process.wait(subject.patience)
