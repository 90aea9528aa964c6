"""A side service that a request starts, reached with a key and settings that the commands have made."""

import json
import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import call, chat, free_address
from tests.support.profiles import small


@pytest.fixture
def url(owner):
    address = free_address()
    on_demand = {"side": {"idle": "2s"}, "huge": {}}
    owner.configure(gateway={"listen": address, "api_key_file": "./gateway.key", "on_demand": on_demand})
    owner.profile("llm", llm=small("vllm", nodes=["spark-a"]))
    owner.profile("side", side=small("llama.cpp", nodes=["spark-b"], api={"aliases": ["tiny"]}))
    owner.profile("huge", huge=small("vllm", nodes=["spark-a"], port=8001, exclusive=True))
    return f"http://{address}"


def test_a_burst_starts_it_once_it_goes_when_idle_and_what_has_no_room_gets_503(owner, url):
    key = {"x-api-key": owner.run("gateway", "keys", "add", "me").stdout.strip()}
    owner.run("up", "llm")
    model = owner.engines("spark-a")
    assert [one["id"] for one in call(url, "/v1/models", headers=key).json["data"]] == ["llm", "huge", "tiny"]
    assert chat(url, "tiny").status == 401

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: chat(url, "tiny", key), range(8)))
    refused = chat(url, "huge", key)

    assert [(one.status, one.json["model"]) for one in replies] == [(200, "tiny")] * 8
    assert refused.status == 503 and "llm" in refused.message and refused.headers["Retry-After"]
    owner.sees(lambda status: [layer["profile"] for layer in status["layers"]] == ["llm"], "it to go")
    assert [one["origin"] for one in owner.json("operations")["operations"]] == ["lease", "on-demand", "user"]
    assert owner.engines("spark-a") == model
    owner.run("gateway", "keys", "add", "other")
    owner.run("gateway", "keys", "remove", "me")
    assert chat(url, "llm", key).status == 401


@pytest.mark.broad
def test_the_settings_for_each_client_work(owner, url):
    env = os.environ | {"SPARKCTL_API_KEY": owner.run("gateway", "keys", "add", "me").stdout.strip()}
    owner.run("up", "llm")

    def settings(client):
        return owner.run("gateway", "connect", client).stdout

    def output(*argv):
        return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout

    for library in ("openai", "anthropic"):
        assert output(sys.executable, "-c", settings(library)).strip()
    shown = 'echo "$ANTHROPIC_BASE_URL/v1/messages" "$ANTHROPIC_AUTH_TOKEN" "$ANTHROPIC_DEFAULT_HAIKU_MODEL"'
    assert output("sh", "-c", settings("claude-code") + shown).split() == [
        f"{url}/v1/messages",
        env["SPARKCTL_API_KEY"],
        "llm",
    ]
    assert output("sh", "-c", settings("open-webui") + "echo $OPENAI_API_BASE_URL") == f"{url}/v1\n"
    codex, opencode = tomllib.loads(settings("codex")), json.loads(settings("opencode"))
    assert codex["model_providers"][codex["model_provider"]]["base_url"] == f"{url}/v1"
    assert (
        opencode["provider"]["sparkctl"]["models"]["llm"]["limit"]["context"] == codex["model_context_window"]
    )
