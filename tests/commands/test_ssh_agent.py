"""Which SSH agent the daemon keeps, among real ones."""

import asyncio
import contextlib
import subprocess

import pytest

from sparkctl.daemon.assembly import Daemon, build_context
from sparkctl.daemon.http.released import answer
from sparkctl.home import Home
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    with contextlib.ExitStack() as cleanup:
        for name in ("keys", "more-keys", "empty"):
            argv = ["ssh-agent", "-D", "-a", folder / name]
            agent = cleanup.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
            cleanup.callback(agent.kill)
            wait_until(agent.stdout.readline, "the agent to listen")
            if name != "empty":
                subprocess.run(
                    ["env", f"SSH_AUTH_SOCK={folder / name}", "ssh-add", "-q", folder / "key"], check=True
                )
        yield folder


@pytest.mark.parametrize(
    ("old", "route", "offered", "kept"),
    [
        ("keys", "mark", "more-keys", "keys"),
        ("keys", "mark", "gone", "keys"),
        ("gone", "mark", "keys", "keys"),
        ("gone", "mark", "empty", "empty"),
        ("empty", "mark", "keys", "keys"),
        ("gone", "releases", "keys", "gone"),
        ("gone", "about", "keys", "gone"),
    ],
)
def test_an_agent_is_replaced_only_by_a_better_one_and_never_by_a_read(
    agents, tmp_path, old, route, offered, kept
):
    home = Home.find(str(tmp_path))
    home.make_state()
    context = build_context(home)
    context.nodes.access.agent_socket = str(agents / old)

    async def ask():
        body = {"agent_socket": str(agents / offered), "release": 1, "verdict": "good"}
        return [message async for message in answer(Daemon(context, lambda: None), route, body)]

    asyncio.run(ask())
    assert context.nodes.access.agent_socket == str(agents / kept)
