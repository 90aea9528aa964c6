"""The manual's examples of the API, and the client against a real daemon."""

import json
import os
import subprocess
import sys

import pytest

from sparkctl.client import ApiError, Client, ErrorCode, Outcome
from tests.support.inbox import Inbox
from tests.support.manual import FENCED, ROOT
from tests.support.openapi import mismatches
from tests.support.profiles import small
from tests.support.waiting import DEADLINE


def run_example(owner, language, *interpreter):
    [text] = [
        one[3] for one in FENCED.finditer((ROOT / "docs/reference/api.md").read_text()) if one[2] == language
    ]
    env = owner.env | {"SPARKCTL_HOME": os.fspath(owner.home)}
    done = subprocess.run(
        [*interpreter, "-c", text], env=env, capture_output=True, text=True, timeout=DEADLINE
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_manuals_examples_run_and_the_client_follows_an_operation_across_a_restart(sparks):
    owner = sparks(1)
    owner.configure(gateway={"listen": f"{owner['spark-a'].address}:4000", "allow_no_key": True})
    owner.profile("chat", llm=small("vllm"))
    owner.run("up", "chat")
    client = Client(owner.home)

    before, video, back = run_example(owner, "python", sys.executable)
    assert (before, back) == ("before: chat", "back: succeeded") and video.startswith(
        "ltx is ready at http://"
    )

    # A home that is deep in a temporary folder has its socket elsewhere.
    if not (usual := owner.home / "state/daemon.sock").exists():
        usual.symlink_to(client.transport.home.socket)
    status, started, *progress, described = map(json.loads, run_example(owner, "sh", "sh", "-e"))
    assert not mismatches("status", status) + mismatches("restart", started) and status["gateway"]["url"]
    assert progress[-1]["outcome"] == "succeeded" and described["openapi"] == "3.1.0"

    requests = {
        "test": {"only": ["names"]},
        "bench": {"concurrency": [1], "runs": 1, "tokens": 8},
    }
    for route, fields in requests.items():
        lines = list(client.stream(route, **fields))
        assert lines[-1]["result"]["ok"] and not [one for line in lines for one in mismatches(route, line)]
    release = client.status().release
    for route, fields in {
        "collect": {},
        "execute": {"nodes": ["spark-a"], "argv": ["true"], "timeout": 30},
        "release": {"release": release},
        "diff": {"first": release},
        "snapshot": {},
        "offer_ssh_agent": {"socket": "/nowhere"},
    }.items():
        assert not mismatches(route, client.call(route, **fields))

    gate = owner.home / "gate"
    owner.profile("batch", "job: {nodes: 1}")
    job = client.run("batch", ["sh", "-c", 'echo began; until [ -e "$0" ]; do sleep 0.05; done', str(gate)])
    lines = job.progress(timeout=DEADLINE)
    assert next(line.lines for line in lines if line.lines) == ("began",)
    with pytest.raises(ApiError) as raised:
        job.wait(timeout=0.05)
    assert raised.value.code is ErrorCode.TIMED_OUT
    owner.kill_daemon()
    owner.run("events")
    gate.touch()
    assert list(lines)[-1].outcome is Outcome.SUCCEEDED is job.wait()

    with Inbox() as inbox:
        owner.configure(notify=[inbox.url])
        assert not mismatches("notify", client.call("notify", text="Hello"))
    assert not mismatches("stop", client.call("stop"))
