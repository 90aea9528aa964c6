"""The playbook runner, and each shipped playbook played to its end."""

import os
import pty
import subprocess

import pytest

from tests.support.owner import SPARKCTL
from tests.support.profiles import small
from tests.support.waiting import wait_until

# So that a loaded machine is not taken for a slower build.
QUICK = ("--var", "tokens=8", "--var", "slower=99")


@pytest.fixture(autouse=True)
def evidence_lands_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(owner, text):
    (owner.home / "playbooks").mkdir(exist_ok=True)
    (owner.home / "playbooks/mine.yaml").write_text(text)


def results(document):
    return [row["result"] for row in document["steps"]]


def play_at_a_terminal(owner, *words, answers):
    """`answers` pairs the words of each question with what the owner does before saying yes."""
    terminal, other_end = pty.openpty()
    argv = [*SPARKCTL, "--home", str(owner.home), "play", *words]
    said = owner.home / "said"
    with (
        said.open("w") as file,
        subprocess.Popen(argv, stdin=other_end, stdout=file, stderr=file, env=owner.env) as player,
    ):
        try:
            for number, (question, act) in enumerate(answers, 1):
                wait_until(
                    lambda asked=number: (
                        said.read_text().count("(yes/no)") == asked or player.poll() is not None
                    ),
                    question,
                    90,
                )
                assert question in said.read_text().split("(yes/no)")[number - 1], said.read_text()
                os.write(terminal, b"no\n" if act() == "no" else b"yes\n")
            return player.wait(120), said.read_text()
        finally:
            player.kill()
            os.close(terminal)
            os.close(other_end)


def test_steps_variables_and_failure(owner):
    write(
        owner,
        """
vars: {text: null, where: all}
steps:
  - command: [touch, "${vars.text}"]
    nodes: ${vars.where}
  - command: {shell: "echo ${vars.text} >said; echo done"}
  - {name: May fail, command: sleep 60, timeout: 0.2s, optional: true}
  - {wait: stopped, stay: 0.1s}
  - name: Only on spark-b
    command: [test, -e, "${vars.text}"]
  - sparkctl: up qwen-tp2
on_failure:
  - command: "false"
  - sparkctl: pause
""",
    )
    text = "a b; touch $(echo hacked) 'x"
    given = ("--var", f"text={text}", "--var", "where=spark-b")

    planned = owner.json("play", "mine", *given, "--dry-run")["steps"]
    assert planned[5]["does"] == "sparkctl up qwen-tp2"
    assert planned[5]["on_failure"] == ["on spark-a, spark-b: false", "sparkctl pause"]
    assert not (owner["spark-b"].home / text).exists()

    played = owner.json("play", "mine", *given, exit=1)
    assert results(played) == ["ok", "ok", "ignored", "ok", "failed", "not run", "failed", "ok"]
    assert played["steps"][4]["message"] == "spark-a: exit code 1"
    assert (owner["spark-a"].home / "said").read_text() == f"{text}\n"
    assert owner.status()["paused"] and owner.nothing_runs()

    shown = owner.run("play", "mine", *given, "--from-step", 5, exit=1).stdout
    assert ["1", "skipped"] in [line.split()[:2] for line in shown.splitlines()]
    assert "--from-step" not in shown  # its `on_failure` has changed what the steps before had left


def test_a_reboot_of_its_own_spark_is_left_to_the_owner_with_the_way_on(owner):
    owner.env |= owner["spark-a"].env
    owner.configure(nodes=[{"name": "spark-a", "ssh": "local"}, "spark-b"])
    write(
        owner,
        """
vars: {profile: "${start.profile}", same: 1, given: null}
steps: [{reboot: all}, {wait: 1s}]
on_failure: [{sparkctl: pause}]
""",
    )
    shown = owner.run("play", "mine", "--var", "given=a b", exit=1).stdout
    assert "reboot spark-a, spark-b yourself" in shown and "pause" not in shown
    assert "play mine --var profile= --var 'given=a b' --from-step 2" in shown
    assert not any(spark.record("boot") for spark in owner.sparks)


def test_a_mistake_anywhere_stops_it_before_the_first_step(owner):
    for step, words, code in (
        ("sparkctl: up --no-wiat", "--no-wiat", 2),
        ("sparkctl: releases mark one good", "one", 2),
        ("sparkctl: play mine", "other than `play`", 2),
        ("{wait: redy}", 'did you mean "ready"', 2),
        ("{wait: 1s, confirm: Sure}", "exactly one of", 2),
        ("reboot: sprak-b", 'did you mean "spark-b"', 2),
        ("confirm: ${vars.nothing}", "is not known", 2),
        ("{wait: 1s, on_failure: [{wait: '5'}]}", "with its unit", 2),
        ("confirm: Sure", "with --yes", 3),
    ):
        write(owner, f"steps:\n  - command: touch ran\n  - {step}\n")
        error = owner.json("play", "mine", exit=code)["error"]
        assert words in error and (code == 3 or "mine.yaml:3" in error), error
    assert "needs --var node=VALUE" in owner.json("play", "stuck-clock", exit=2)["error"]
    assert not (owner["spark-a"].home / "ran").exists()
    assert not [one for one in owner.json("play")["playbooks"] if "cannot be read" in one["description"]]


def test_after_reboot_and_stuck_clock(owner):
    owner.run("up", "qwen-tp2")
    owner.run("pause")
    b = owner["spark-b"]
    b.inject("reboot")
    b.inject("gid", index=6)
    assert set(results(owner.json("play", "after-reboot"))) == {"ok"}
    assert owner.chat()

    def plug_in(cured):
        b.fix("crash")
        return cured and b.fix("stuck-clock")

    b.inject("stuck-clock")
    words = ("stuck-clock", "--var", "node=spark-b", "--var", "drain=0.1s")
    steps = [("Shut spark-b down", lambda: b.inject("crash")), ("unplug the brick", lambda: None)]
    code, said = play_at_a_terminal(owner, *words, answers=[*steps, ("switch it on", lambda: plug_in(False))])
    assert (code, "--from-step 9" in said, owner.nothing_runs()) == (1, True, True), said

    b.inject("crash")
    code, said = play_at_a_terminal(
        owner, *words, "--from-step", "7", answers=[("switch it on", lambda: plug_in(True))]
    )
    assert (code, owner.status()["state"]) == (0, "ready"), said


def test_recover(owner, tmp_path):
    owner.profile("smaller", llm=small("flare", nodes=2, build={"binary": "~/flare/flare"}))
    owner.run("up", "image-burst")

    def with_one_client():
        assert owner.workloads() == {"llm": "ready"}

    words = ("recover", "--var", "smaller=smaller", "--var", "watch=0.1s")
    code, said = play_at_a_terminal(owner, *words, answers=[("has held with one client", with_one_client)])

    assert (code, owner.workloads()) == (0, {"qwen": "ready", "comfy": "ready"}), said
    assert [entry["engine"] for entry in owner["spark-a"].record("exit")][:2] == ["comfyui", "flare"]
    assert len(list(tmp_path.glob("sparkctl-*.tar.gz"))) == 1


def test_driver_upgrade(owner):
    owner.run("up", "qwen-tp2")

    def install(*faults):
        for spark in owner.sparks:
            spark.fix()
            spark.inject("driver", version="615.71.09")
            for fault in faults:
                spark.inject(fault)

    answers = [("Install the new driver", lambda: install("nvml-mismatch", "no-module"))]
    code, said = play_at_a_terminal(owner, "driver-upgrade", *QUICK, answers=answers)
    assert (code, "which has no NVIDIA module" in said) == (1, True), said
    assert not owner["spark-a"].record("boot")

    install("nvml-mismatch")
    owner["spark-b"].inject("no-sudo")
    answers = [("may not reboot spark-b", lambda: owner["spark-b"].inject("clean-reboot"))]
    code, said = play_at_a_terminal(owner, "driver-upgrade", *QUICK, "--from-step", "5", answers=answers)
    assert code == 0, said
    assert [len(spark.record("boot")) for spark in owner.sparks] == [1, 1]
    assert "580.178.04" in said.split("Show what changed")[1]


def test_the_ladder_promotes_a_sound_build_and_rolls_back_from_one_that_is_not(owner):
    llm = small("vllm", nodes=1)
    owner.profile("daily", llm=llm)
    owner.profile("unsound", llm=llm | {"env": {"SIMULATED_BUILD": "ignores-schema"}})
    owner.profile("sound", llm=llm | {"env": {"NEWER": "1"}})
    owner.run("up", "daily")
    quick = (*QUICK, "--var", "long=16", "--var", "soak=0.1s")

    fell = owner.json("play", "stability-ladder", "--var", "profile=unsound", *quick, exit=1)

    assert results(fell) == [*["ok"] * 4, "failed", *["not run"] * 5, "ok", "ok"]
    assert (owner.status()["profile"], owner.status()["state"]) == ("daily", "ready")

    owner.run("play", "stability-ladder", "--var", "profile=sound", *quick)

    marks = {one["profile"]: one["mark"] for one in owner.json("releases")["releases"]}
    assert marks == {"daily": None, "unsound": "bad", "sound": "good"}


def test_a_recovery_between_two_looks_breaks_a_soak(owner):
    owner.run("up", "qwen-tp2")
    write(owner, "steps: [{wait: ready}, {name: Soak, wait: ready, stay: 2m}]")
    player = owner.start("play", "mine")
    while "Soak" not in player.stdout.readline():
        assert player.poll() is None

    # Again and again, in case the first fell before the soak began.
    wait_until(
        lambda: owner["spark-b"].inject("kill-rank") or player.poll() is not None, "the soak to end", 60
    )

    assert "failed" in owner.finish(player, exit=1).stdout
