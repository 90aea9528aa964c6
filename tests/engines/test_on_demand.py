"""Real Ollama, started by a request beside real llama.cpp on the same node."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engines import clients, processes
from tests.engines.ollama_models import create_models
from tests.engines.settings import OLLAMA, OLLAMA_ENV, ON_THE_CPU, PATIENCE
from tests.lab.pieces import llama, model

pytestmark = pytest.mark.timeout(PATIENCE)

MAIN = {
    "engine": "llama.cpp",
    "build": {"binary": str(llama.PIECE.path / "llama-server")},
    "model": str(model.PIECE.path / model.FILE_NAME),
    "args": ["-c", "512", "-t", "1"],
    "env": ON_THE_CPU,
}
SIDE = {
    "engine": "ollama",
    "class": "burst",
    "build": {"binary": str(OLLAMA)},
    "env": OLLAMA_ENV | ON_THE_CPU,
    "api": {"aliases": ["small"]},
}


def pids(owner, program):
    return [one.pid for one in processes.on(owner["spark-a"]) if processes.title(one).endswith(program)]


def test_ollama_comes_for_a_burst_of_requests_and_goes_when_idle_while_llama_cpp_serves(owner):
    owner.profile("main", gpt2=MAIN)
    owner.profile("side", ollama=SIDE)
    owner.run("up", "side")
    create_models(owner["spark-a"], owner.endpoint())
    listen = owner.gateway.removeprefix("http://")
    owner.configure(
        gateway={"listen": listen, "hold": f"{PATIENCE}s", "on_demand": {"side": {"idle": "10s"}}}
    )
    owner.run("up", "main")
    main = pids(owner, "/llama-server")
    assert [one.id for one in clients.openai_at(owner.gateway).models.list()] == ["gpt2", "small"]
    assert main and not pids(owner, "/ollama")

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda ask: ask(owner.gateway, "small"), [clients.chat, clients.message] * 2))

    assert all(name == "small" and "Paris" in text for name, text in answers)
    assert "Paris" in clients.chat(owner.gateway, "gpt2")[1]
    owner.sees(lambda _: not pids(owner, "/ollama"), "Ollama to go, though its model is loaded", 120)
    assert [one["origin"] for one in owner.json("operations")["operations"]][:3] == [
        "lease",
        "on-demand",
        "user",
    ]
    example = owner.run("gateway", "connect", "anthropic", "--model", "small").stdout
    # The example leaves the sampling to the server, and GPT-2 then names any city.
    example = example.replace("messages=messages", 'messages=messages, extra_body={"temperature": 0}')
    assert "Paris" in subprocess.run([sys.executable, "-c", example], capture_output=True, text=True).stdout
    assert pids(owner, "/llama-server") == main
