"""One endpoint, through what the daemon does and what happens to it."""

import os
import re
import signal
import socket

import pytest

from sparkctl.gateway.state import read_state, running
from sparkctl.home import Home
from sparkctl.node.files import is_locked
from sparkctl.sim.cluster import end_lock_holder
from tests.support.command import run_in_process
from tests.support.gateway import CHAT, HELLO, ClientLoop, call, chat, finish, free_address, next_event, send
from tests.support.profiles import small
from tests.support.waiting import wait_until

STRICT_TOOL = {
    "type": "function",
    "function": {"name": "look_up", "strict": True, "parameters": {"type": "object"}},
}


@pytest.fixture
def url(owner):
    address = free_address()
    owner.configure(gateway={"listen": address, "aliases": ["default"]})
    return f"http://{address}"


def state(owner):
    return read_state(Home.find(str(owner.home))) or {}


def until(owner, **counts):
    wait_until(lambda: counts.items() <= state(owner).items(), f"the gateway to have {counts}")


def test_a_client_sees_no_failure_across_a_restart_a_rollback_to_another_engine_and_a_killed_daemon(
    owner, url
):
    api = {"aliases": ["qwen"], "effort": {"map": {"high": "xhigh"}}, "drop_strict": True}
    shared = {"nodes": 2, "api": api, "env": {"SIMULATED_BUILD": "thinks efforts=low,xhigh"}}
    (owner.home / "llm.key").write_text("the engine's own\n")
    owner.profile("mine", llm=small("vllm", host="localhost", api_key_file="../llm.key", **shared))
    owner.run("up", "mine")
    until(owner, url=url)
    owner.profile("mine", llm=small("flare", port=8001, **shared))

    def whole():
        reply = chat(url, "qwen", reasoning_effort="high").json
        message = reply["choices"][0]["message"]
        assert reply["model"] == "qwen" and message["reasoning"] == message["reasoning_content"] != ""

    def streamed():
        reply = chat(url, stream=True, tools=[STRICT_TOOL])
        assert reply.data.endswith(b"data: [DONE]\n\n"), reply
        assert set(re.findall(rb'"model":"(.*?)"', reply.data)) == {b"default"}

    with ClientLoop(whole, streamed) as loop:
        for command in (["up"], ["restart"], ["rollback", 1]):
            loop.goes_on()
            owner.run(*command)
        loop.goes_on()
        owner.kill_daemon()
        loop.goes_on()
        pid = owner.json("gateway", "status")["pid"]
        owner.until("ready")
        loop.goes_on()

    assert owner.engines("spark-a") == ["vllm"] and state(owner)["pid"] == pid
    assert "the engine's own" not in (owner.home / "state/gateway/routes.json").read_text()
    total = sum(map(len, loop.answers))
    assert re.search(rf"127\.0\.0\.1 +0 +0 +{total} +0 ", owner.run("gateway", "status").stdout)


def test_requests_outlast_a_dead_worker_a_switch_a_dead_gateway_and_a_change_of_settings(owner, url):
    # With room for Ollama's model, or the guard would stop it in the middle of its answer.
    llm = small("vllm", nodes=2, memory={"reserve": "28GiB"})
    owner.profile("two", llm=llm, small={"engine": "ollama", "nodes": ["spark-b"]})
    with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))):
        assert "cannot listen on 127.0.0.1" in owner.run("up", "two").stderr
    until(owner, url=url)
    os.kill(first := state(owner)["pid"], signal.SIGKILL)
    wait_until(lambda: (now := state(owner)).get("pid", first) != first and now["url"], "another gateway")
    until_the_route_is(owner, "ready")
    # A new gateway lists the servers' own names once they have answered it.
    cards = wait_until(lambda: (now := call(url, "/v1/models").json["data"])[3:] and now, "the served names")
    names = [card["id"] for card in cards]
    assert names[:3] == ["default", "llm", "small"] and chat(url, names[3]).status == 200

    a_dead_worker_closes_the_route_and_requests_wait_for_the_recovery(owner, url)
    a_switch_finishes_open_requests_admits_none_and_then_says_what_is_active(owner, url)
    it_follows_its_settings_and_ends_with_them_cutting_no_request(owner, url)


def until_the_route_is(owner, *states):
    wait_until(lambda: (models := state(owner).get("models")) and models[0]["state"] in states, states)


def a_dead_worker_closes_the_route_and_requests_wait_for_the_recovery(owner, url):
    owner.run("down", "small")
    owner.run("pause")

    owner["spark-b"].inject("kill-rank")

    wait_until(lambda: state(owner)["models"][0]["state"] != "ready", "the route to close")
    assert call(owner.endpoint("llm"), "/health").status == 200
    assert "rank 1 on spark-b" in chat(url).message

    owner["spark-a"].inject("hold-load")
    owner.run("resume")
    until_the_route_is(owner, "held")
    held = send(url, CHAT, {"model": "default", "messages": HELLO})
    until(owner, held=1)
    owner["spark-a"].fix("hold-load")
    assert finish(held).status == 200
    owner.hears("recovered")


def a_switch_finishes_open_requests_admits_none_and_then_says_what_is_active(owner, url):
    owner["spark-a"].inject("slow-answer")
    open_request = send(url, CHAT, {"model": "default", "messages": HELLO})
    until(owner, open=1)

    switch = owner.start("up", "video", "--for", "2h")
    owner.hears("draining", "1 open request")
    late = send(url, CHAT, {"model": "llm", "messages": HELLO})
    until(owner, open=1, held=1)
    assert state(owner)["models"][0]["reason"] == "sparkctl is switching to video"
    owner["spark-a"].fix("slow-answer")

    assert finish(open_request).status == 200 and finish(late).status == 503
    owner.finish(switch)
    reply = wait_until(lambda: "until" in (reply := chat(url, "llm")).message and reply, "the lease's end")
    assert re.fullmatch(r"llm is not available: video is active until (\w+ )?\d\d:\d\d", reply.message)
    assert 7000 < int(reply.headers["Retry-After"]) <= 7200
    assert [card["id"] for card in call(url, "/v1/models").json["data"]][:2] == ["default", "llm"]
    assert chat(url, "nonsense").status == 503 and owner.status()["profile"] == "video"

    owner.run("down")
    assert chat(url).message == "default is not available: video is down"


def it_follows_its_settings_and_ends_with_them_cutting_no_request(owner, url):
    owner.profile("llm", llm=small("vllm"))
    owner.run("up", "llm")
    owner["spark-a"].inject("slow-answer")
    stream = send(url, CHAT, {"model": "default", "messages": HELLO, "stream": True}, {"Connection": "close"})
    until(owner, open=1)
    (owner.home / "gateway.key").write_text("sesame")
    owner.configure(gateway={"listen": (moved := free_address()), "api_key_file": "gateway.key"})
    owner.status()
    until(owner, url=f"http://{moved}", open=1)
    assert call(f"http://{moved}", "/v1/models").status == 401

    owner.configure()
    owner.status()
    until(owner, url=None, open=1)
    owner["spark-a"].fix("slow-answer")
    response = stream.getresponse()
    assert list(iter(lambda: next_event(response), b""))[-1] == b"data: [DONE]\n"
    wait_until(lambda: not running(Home.find(str(owner.home))), "its end")
    assert owner.json("gateway", "status", exit=1) == {"running": False}
    assert "there is no gateway to run" in owner.run("gateway", "run", exit=2).stderr


def test_the_daemon_and_the_gateway_end_when_their_home_is_removed(owner, url, tmp_path):
    home = Home.find(str(owner.another_controller(tmp_path / "short-lived").home))
    run_in_process(home.config, "status", exit=None, env=owner.env)
    wait_until(lambda: running(home), "the gateway")
    # Further names for the locks, by which they can still be seen, and their holders ended if this fails.
    locks = [tmp_path / lock.name for lock in (home.lock, *running(home))]
    for lock, held in zip(locks, (home.lock, *running(home)), strict=True):
        lock.hardlink_to(held)
    try:
        # In one step, since deleting file by file would race with the files that both are still writing.
        home.config.rename(tmp_path / "trash")
        wait_until(lambda: not any(map(is_locked, locks)), "both to end")
    finally:
        for lock in locks:
            end_lock_holder(lock)
    assert not home.config.exists()
