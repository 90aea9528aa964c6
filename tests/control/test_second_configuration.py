"""A laptop has its own cluster.yaml, and the nodes take their orders from elsewhere."""

import dataclasses

import pytest

from sparkctl.errors import Exit
from sparkctl.policy.controllers import elsewhere
from sparkctl.wire.ranks import Controller, ControllerPlace
from tests.support.profiles import small

HERE, THERE = ControllerPlace("laptop", "me"), ControllerPlace("spark-1f2e", "ops")


@pytest.mark.parametrize(
    ("known", "options"),
    [
        ([(THERE, False), (THERE, True)], "--on spark-b"),
        ([(THERE, False), (None, False)], "--on ops@spark-1f2e"),
        ([(ControllerPlace("nas", "me", "/my sparks"), False)], "--on me@nas --home '/my sparks'"),
        ([(None, False)], "--on HOST"),
        ([(HERE, False)], None),
    ],
)
def test_the_advice_leads_to_the_controller(known, options):
    controllers = {f"spark-{name}": Controller("x", {}, *one) for name, one in zip("ab", known, strict=False)}
    assert elsewhere(controllers, HERE).options == options


def test_it_says_whose_the_nodes_are_in_place_of_an_empty_answer(owner):
    owner.profile("one", llm=small("vllm", nodes=2))
    laptop = owner.cluster.owner()
    assert "has run yet" in laptop.run("logs").stderr
    owner.run("up", "one")
    agent = owner["spark-b"].agent
    agent.controller = dataclasses.replace(agent.controller, place=THERE, is_on_this_node=True)
    laptop.wait(60)

    said = laptop.run("status", exit=Exit.FAILED).stdout

    assert "No profile" not in said and "`sparkctl --on spark-b status`" in said
    for command in ("logs", "releases", "why", "restart", "back", "pause", "resume", "test"):
        assert f"`sparkctl --on spark-b {command}`" in laptop.run(command, exit=Exit.REFUSED).stderr
    laptop.run("up", "one", "--take-over")
    assert laptop.json("logs")["logs"]
