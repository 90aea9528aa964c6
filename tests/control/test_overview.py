"""What the web page asks of the daemon: the overview, the dry run of each action, and replies without secrets."""

import json

import pytest

from sparkctl.daemon.web.masking import Masking
from sparkctl.store.devices import LINK_LASTS, Devices
from sparkctl.wire.requests import Start, WatchNode
from tests.control.test_api import client  # noqa: F401
from tests.control.test_notify import INBOX, inbox  # noqa: F401
from tests.support.profiles import small

# ruff: noqa: F811


def effects(reply):
    return [one["name"] for one in reply["stop"]], reply["start"]


def test_the_overview_has_the_snapshots_figures_and_asks_no_node(owner, client):
    assert client.call("overview")["summary"] == "No profile is up."
    client.up("one").wait()
    owner.wait(60)

    def questions(polls):
        before = len(owner["spark-b"].asked(object))
        for _ in range(60):
            for _ in range(polls):
                client.call("overview")
            owner.wait(2)
        return len(owner["spark-b"].asked(object)) - before

    assert questions(polls=3) == pytest.approx(questions(polls=0), abs=3)
    assert all(one.wait for one in owner["spark-b"].asked(WatchNode)[-20:])
    seen, asked = client.call("overview"), client.call("snapshot")
    assert seen["summary"] == "one is ready." and seen["workloads"][0]["tokens_per_second"] is not None
    for key in ("memory_available", "memory_total", "reserve", "guard_act", "rails"):
        assert seen["nodes"][1][key] == asked["nodes"][1][key] is not None
    assert seen["nodes"][1]["gpu"]["clock_mhz"] == asked["nodes"][1]["gpu"]["clock_mhz"]

    owner["spark-b"].freeze()
    owner.wait(30)

    seen = client.call("overview")
    assert seen["summary"] == "one cannot be seen, because spark-b is unreachable."
    assert seen["nodes"][1]["gpu"] is seen["nodes"][1]["memory_available"] is None
    assert seen["workloads"][0]["tokens_per_second"] is None


def test_a_problems_button_is_the_command_in_its_remedy(owner, client):
    owner.profile("one", llm=small("vllm", nodes=2, recovery={"limit": 0}))
    client.up("one").wait()
    owner["spark-b"].kill()
    owner.until("failed")
    owner.wait(30)

    [action] = client.call("overview")["problems"][0]["actions"]

    assert (action["route"], action["request"]) == ("restart", {"workload": "llm"})
    assert client.operation(client.call(action["route"], **action["request"])["id"]).wait() == "succeeded"


def test_each_dry_run_names_what_will_stop_and_changes_nothing(owner, client):
    owner.profile("two", other=small("flare", nodes=2))
    client.up("one").wait()
    client.up("two").wait()
    before = owner.ranks()

    assert effects(client.call("dry_run_restart")) == (["other"], ["other"])
    assert effects(client.call("dry_run_back")) == (["other"], ["llm"])
    assert effects(client.call("dry_run_down", workload="other")) == (["other"], [])
    assert client.call("dry_run_pause", paused=True)["keep"] == ["other"]
    assert owner.ranks() == before and not client.status().paused

    gate = owner["spark-a"].hold(Start)
    switch = client.up("one")
    owner.wait(5)
    assert client.call("overview")["steps"][0]["operation"] == switch.id
    assert effects(client.call("dry_run_cancel", id=switch.id)) == (["llm"], ["other"])
    switch.cancel()
    gate.release()
    assert switch.wait() == "cancelled" and owner.workloads() == {"other": "ready"}

    owner.run("pause")
    owner["spark-b"].kill()
    owner.wait(5)
    resuming = client.call("dry_run_pause", paused=False)
    assert (resuming["keep"], resuming["start"]) == ([], ["other"])


def test_logs_are_found_by_generation(owner, client):
    client.up("one").wait()
    owner["spark-b"].rank().say("the first life")
    owner["spark-b"].kill()
    owner.hears("recovered")

    new, old = client.call("generations")["generations"]

    assert (new["running"], old["running"], old["ranks"][1]["node"]) == (True, False, "spark-b")
    for one, has_it in ((old, True), (new, False)):
        [piece] = client.call("logs", generation=one["generation"], rank=1)["logs"]
        assert ("the first life" in piece["lines"]) is has_it


def test_no_reply_over_tcp_has_a_secret(owner, client):
    for number, name in enumerate(("one", "two")):
        args, env = ["--api-key", f"flag-secret-{number}"], {"HF_TOKEN": f"env-secret-{number}"}
        owner.profile(name, llm=small("vllm", args=args, env=env))
        client.up(name).wait()
    owner["spark-a"].rank().say("using env-secret-1")
    masking = Masking(owner.daemon.context)

    for route, fields in {
        "release": {"release": 1},
        "diff": {"first": 1},
        "dry_run_back": {},
        "logs": {},
    }.items():
        reply = client.call(route, **fields)
        masked = json.dumps(owner.loop.run(masking.of(route, reply)))
        assert "-secret-" in json.dumps(reply) and "-secret-" not in masked and "llm" in masked


def test_a_link_expires_and_a_token_outlasts_the_daemon(owner, client):
    client.status()
    devices = Devices(owner.daemon.context.store)
    code, (token, device) = devices.add_link("view", None), devices.add_device("view", "wall")
    owner.wait(LINK_LASTS - 5)
    assert devices.link_of(code)
    owner.wait(10)

    again = Devices(owner.daemon.context.store)

    assert again.link_of(code) is None and again.device_of(token) == device


def test_a_notification_links_to_its_incident(owner, client, inbox):
    owner.configure(notify=[INBOX], web={"url": "https://spark.example/"})
    client.up("one").wait()
    owner["spark-b"].kill()
    [body] = owner.wait_for(lambda: inbox.bodies("llm recovered"))
    assert f"https://spark.example/#/incidents/{client.incidents()[0].id}" in body.splitlines()
