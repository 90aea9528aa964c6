"""`build.mods` with the real Docker."""

import re
import shutil

import pytest

from tests.support.profiles import IMAGES, small
from tests.support.waiting import wait_until

pytestmark = pytest.mark.second_hub

# Leaves a mark that differs from one build to the next, as a download might.
RUN = 'set -e\ncp template.txt "$WORKSPACE_DIR/"\necho "$(id -u) $PWD $RANDOM$RANDOM" >/applied\n'


def write_mod(owner, name, **files):
    folder = owner.home / "mods" / name
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file.replace("_", ".")).write_bytes(text.encode())


def inside(node, file):
    [container] = node.containers()
    return node.run(["docker", "exec", container["name"], "cat", file]).stdout


def test_mods_are_applied_once_and_a_rollback_gets_the_very_image(owner):
    write_mod(owner, "a template", run_sh="#!/bin/bash\r\n" + RUN.replace("\n", "\r\n"), template_txt="one")
    write_mod(owner, "second", run_sh="[[ -f /applied ]] && echo -n ' and more' >>/template.txt")
    build = {"image": IMAGES["vllm"], "mods": ["../mods/a template", "../mods/second"]}
    owner.profile("patched", llm=small("vllm", nodes=2, build=build))

    first = owner.json("up", "patched")["release"]

    marks = [inside(node, "/applied") for node in owner.sparks]
    assert all(mark.startswith("0 /workspace/mods/a template ") for mark in marks)
    assert inside(owner["spark-b"], "/template.txt") == "one and more" and owner.chat()
    pids = owner.pids()
    assert owner.json("up", "patched")["release"] == first and owner.pids() == pids
    assert len(owner.events("mods")) == 2, "once on each node"

    failing = "for n in 1 2 3 4 5; do echo trying $n; echo hunk $n does not apply >&2; done; exit 7"
    write_mod(owner, "second", run_sh=failing)
    error = owner.run("up", "patched", exit=3).stderr
    assert "the mod second exited with code 7" in error
    assert "".join(f"  | trying {n}\n  | hunk {n} does not apply\n" for n in range(1, 6)) in error
    assert owner.pids() == pids and [len(node.containers()) for node in owner.sparks] == [1, 1]

    write_mod(owner, "a template", template_txt="two")
    write_mod(owner, "second", run_sh="true")
    assert owner.json("up", "patched")["release"] != first
    assert inside(owner["spark-b"], "/template.txt") == "two"

    shutil.rmtree(owner.home / "mods")
    for node in owner.sparks:
        node.inject("retag", image=IMAGES["vllm"])
        node.run(["docker", "image", "prune", "--force"])
    assert "is missing" in owner.findings("patched", check="image", exit=3)["spark-a"]["message"]
    assert owner.json("rollback", first)["state"] == "ready"
    assert [inside(node, "/applied") for node in owner.sparks] == marks


def test_a_mod_that_fails_on_one_node_leaves_no_build_running_on_another(owner):
    slow = owner["spark-a"]
    held = f"ip addr | grep -qF {slow.address}/ || exit 7; until [ -e /go ]; do sleep 0.05; done"
    write_mod(owner, "mod", run_sh=held)
    build = {"image": IMAGES["vllm"], "mods": ["../mods/mod"]}
    owner.profile("patched", llm=small("vllm", nodes=2, build=build))

    up = owner.start("up", "patched")

    owner.hears("mods", "waiting for spark-a")
    [step] = wait_until(lambda: [one for one in slow.containers() if one["running"]], "the mod to run")
    assert up.poll() is None
    # Not checked: the step may end, and take this command with it, as soon as the file is there.
    slow.run(["docker", "exec", step["name"], "touch", "/go"], check=False)
    error = owner.finish(up, exit=3).stderr
    assert "on spark-b, and nothing was changed: the mod mod exited with code 7" in error
    assert owner.nothing_runs()


def test_under_buildkit_a_mod_runs_as_root_and_the_image_keeps_its_own_user(owner):
    node = owner["spark-a"]
    # The lab's Docker has the older builder unless it is told, and a Spark's has this one.
    node.root(["tee", "-a", "/etc/environment"], "DOCKER_BUILDKIT=1\n")
    node.run(
        ["docker", "build", "-t", "plain-user:1", "-"], f"FROM {IMAGES['vllm']}\nUSER 1234\nWORKDIR /tmp\n"
    )
    write_mod(owner, "mod", run_sh="echo 'hunk 1 does not apply'; exit 7")
    job = {"build": {"image": "plain-user:1", "mods": ["../mods/mod"]}}
    owner.profile("batch", f"job: {job}")
    error = owner.run("run", "batch", "--", "true", exit=3).stderr
    assert "the mod mod exited with code 7" in error and re.search(r"#\d+ [\d.]+ hunk 1 does not", error)
    write_mod(owner, "mod", run_sh=RUN, template_txt="one")

    done = owner.run("run", "batch", "--", "sh", "-c", "echo $(id -u) $(cat template.txt /applied)")

    assert "1234 one0 /workspace/mods/mod" in done.stdout + done.stderr
