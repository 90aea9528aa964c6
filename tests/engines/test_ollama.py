"""sparkctl with real Ollama, which serves GPT-2 under two names."""

import pytest

from tests.engines import clients, processes
from tests.engines.ollama_models import create_models
from tests.engines.settings import OLLAMA, OLLAMA_ENV, ON_THE_CPU, PATIENCE

pytestmark = pytest.mark.timeout(PATIENCE)

WORKLOAD = {"engine": "ollama", "nodes": ["spark-a"], "build": {"binary": str(OLLAMA)}}


@pytest.fixture(scope="module", autouse=True)
def models(owner):
    owner.profile("ollama", ollama=WORKLOAD | {"env": OLLAMA_ENV | ON_THE_CPU})
    owner.profile("unasked", ollama=WORKLOAD | {"env": OLLAMA_ENV})
    owner.run("up", "ollama")
    create_models(owner["spark-a"], owner.endpoint())


@pytest.fixture
def serving(owner):
    owner.run("up", "ollama")
    return owner


def ollama_processes(owner):
    return [one for one in processes.on(owner["spark-a"]) if processes.title(one).endswith("/ollama")]


@pytest.mark.parametrize("ask", clients.WAYS_TO_ASK)
def test_the_official_clients_are_answered_through_the_gateway(serving, ask):
    model, text = ask(serving.gateway, "small:latest")
    assert (model, text.split()[0].rstrip(",")) == ("small:latest", "Paris")


def test_a_name_without_its_tag_is_taken_as_ollama_takes_it(serving):
    assert clients.chat(serving.gateway, "small")[0] == "small"


def test_a_model_that_was_not_meant_for_the_cpu_makes_it_degraded(owner):
    owner.run("up", "unasked", exit=None)
    clients.chat(owner.endpoint(), "small")

    assert "CPU" in owner.until("degraded", PATIENCE // 5)["workloads"][0]["reasons"][0]


def test_a_killed_server_is_recovered_and_down_ends_its_runner_too(serving):
    clients.chat(serving.gateway, "small:latest")
    old = ollama_processes(serving)
    (server,) = (one for one in old if one.cmdline()[1] == "serve")
    assert len(old) == 2

    server.kill()

    serving.hears("recovered")
    assert processes.are_gone(old)
    assert "Paris" in clients.chat(serving.gateway, "small:latest")[1]
    serving.run("down")
    assert ollama_processes(serving) == []
