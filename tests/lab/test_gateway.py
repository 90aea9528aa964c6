"""The official clients through the gateway to the real llama.cpp, and the gateway beside a systemd service."""

import json

import anthropic
import openai
import pytest

from tests.lab.head import Head
from tests.lab.test_real_engine import GPT2
from tests.support.gateway import ClientLoop, chat
from tests.support.waiting import wait_until

QUESTION = "What is the capital of France?"
ASKED = {"model": "default", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 9}
URL = "http://127.0.0.1:4000"


def test_both_official_clients_get_answers_also_across_a_restart_a_rollback_and_a_killed_daemon(owner):
    (owner.home / "gateway.key").write_text("sesame\n")
    (owner.home / "gpt2.key").write_text("another\n")
    owner.configure(gateway={"api_key_file": "gateway.key", "aliases": ["default"]})
    gpt2 = {**GPT2, "api": {"sampling": {"temperature": 0}}}
    # The first release can be reached only through the node's OpenSSH, and with a key of its own.
    owner.profile("gpt2", gpt2={**gpt2, "host": "localhost", "api_key_file": "../gpt2.key"})
    owner.run("up", "gpt2")
    owner.profile("gpt2", gpt2=gpt2)
    owner.run("up")
    gpt = openai.OpenAI(base_url=f"{URL}/v1", api_key="sesame", max_retries=0)
    claude = anthropic.Anthropic(base_url=URL, api_key="sesame", max_retries=0)

    def check(model, text):
        assert model == "default" and "Paris" in text, (model, text)

    def through_openai():
        reply = gpt.chat.completions.create(**ASKED, temperature=2)
        check(reply.model, reply.choices[0].message.content)
        *chunks, last = gpt.chat.completions.create(
            **ASKED, stream=True, stream_options={"include_usage": True}
        )
        assert {chunk.model for chunk in chunks} == {"default"} and last.usage.completion_tokens
        check(last.model, "".join(chunk.choices[0].delta.content or "" for chunk in chunks))

    def through_anthropic():
        reply = claude.messages.create(**ASKED)
        check(reply.model, reply.content[0].text)
        with claude.messages.stream(**ASKED) as stream:
            check(stream.get_final_message().model, stream.get_final_text())

    for client in (gpt, claude):
        assert [model.id for model in client.models.list()] == ["default", "gpt2"]
    asked = {"model": "default", "input": QUESTION, "max_output_tokens": 9}
    check((reply := gpt.responses.create(**asked)).model, reply.output_text)
    *_, completed = gpt.responses.create(**asked, stream=True)
    check(completed.response.model, completed.response.output_text)
    reply = gpt.completions.create(model="default", prompt="Italy: Rome. Japan: Tokyo. France:", max_tokens=9)
    check(reply.model, reply.choices[0].text)
    assert claude.messages.count_tokens(model="default", messages=ASKED["messages"]).input_tokens
    with pytest.raises(openai.AuthenticationError):
        gpt.with_options(api_key="another").models.list()
    with pytest.raises(anthropic.NotFoundError, match="choose from: default, gpt2"):
        claude.messages.create(**ASKED | {"model": "claude"})

    with gpt, claude, ClientLoop(through_openai, through_anthropic) as loop:
        for command in (["restart"], ["rollback", 1]):
            loop.goes_on()
            owner.run(*command)
        loop.goes_on()
        owner.kill_daemon()
        loop.goes_on()
    assert owner.endpoint() == "http://127.0.0.1:8080"


def test_it_is_outside_the_daemons_unit_outlives_its_stop_and_is_replaced_after_an_upgrade(lab):
    head = Head(lab)
    node = head.node
    node.linger(True)
    head.run("init", "local")
    gateway = f"\ngateway: {{listen: '{node.address}:4000', allow_no_key: true, aliases: [default]}}\n"
    node.run(["tee", "-a", ".config/sparkctl/cluster.yaml"], gateway)
    head.run("daemon", "install")
    head.run("up", "my-llama")

    def state():
        return json.loads(head.run("gateway", "status", "--json").stdout)

    first = state()["pid"]
    assert "/sparkctl-gateway-" in node.run(["cat", f"/proc/{first}/cgroup"]).stdout
    with ClientLoop(lambda: chat(f"http://{node.address}:4000").json["choices"]) as loop:
        node.run(["systemctl", "--user", "stop", "sparkctl.service"])
        loop.goes_on()
        assert state()["pid"] == first
        head.upgrade()
        assert head.state() == "ready"
        wait_until(lambda: (now := state())["version"] == "99.0" and not now["retiring"], "the new gateway")
        loop.goes_on()
    assert state()["total"] == len(loop.answers[0])

    head.run("daemon", "stop")
    assert head.run("gateway", "stop").stdout == "The gateway has stopped.\n"
    head.run("gateway", "status", exit=1)
