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


def test_it_says_whose_the_nodes_are_beside_the_answer_that_a_script_expects(owner):
    owner.profile("one", llm=small("vllm", nodes=2))
    laptop = owner.cluster.owner()
    commands = (
        "logs",
        "logs --json",
        "releases --json",
        "jobs",
        "why",
        "restart",
        "back",
        "rollback",
        "test",
    )
    before = {command: laptop.run(*command.split(), exit=None) for command in commands}
    assert "has run yet" in before["logs"].stderr and before["releases --json"].returncode == Exit.OK
    owner.run("up", "one")
    agent = owner["spark-b"].agent
    agent.controller = dataclasses.replace(agent.controller, place=THERE, is_on_this_node=True)
    laptop.wait(60)

    said = laptop.run("status", exit=Exit.FAILED).stdout

    assert "No profile" not in said and "`sparkctl --on spark-b status`" in said
    for command, alone in before.items():
        now = laptop.run(*command.split(), exit=None)
        assert now.returncode == alone.returncode and now.stdout == alone.stdout, command
        assert f"`sparkctl --on spark-b {command.removesuffix(' --json')}`" in now.stderr
    for command in ("pause", "resume"):
        assert f"`sparkctl --on spark-b {command}`" in laptop.run(command, exit=Exit.REFUSED).stderr
    laptop.run("up", "one", "--take-over")
    assert laptop.json("logs")["logs"]
