"""`play`. The shipped playbooks are each played through in tests/unit/test_playbooks.py."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.owner import SPARKCTL
from tests.support.waiting import DEADLINE, wait_until

MISTAKES = (
    "sparkctl: up --no-wiat",
    "sparkctl: releases mark one good",
    "sparkctl: play mine",
    "{wait: redy}",
    "{wait: 1s, confirm: Sure}",
    "reboot: sprak-b",
    "confirm: ${vars.nothing}",
    "{wait: 1s, on_failure: [{wait: '5'}]}",
)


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
                )
                assert question in said.read_text().split("(yes/no)")[number - 1], said.read_text()
                os.write(terminal, b"no\n" if act() == "no" else b"yes\n")
            return player.wait(DEADLINE), said.read_text()
        finally:
            player.kill()
            os.close(terminal)
            os.close(other_end)


def test_playbooks_are_checked_whole_and_played_through_failures_questions_and_reboots(owner, golden):
    owner.reaches_all()
    a_mistake_anywhere_stops_it_before_the_first_step(owner, golden)
    steps_variables_and_failure(owner)
    questions_and_reboots(owner)
    after_reboot_brings_the_profile_back(owner)
    a_reboot_of_its_own_spark_is_left_to_the_owner_with_the_way_on(owner)


def a_mistake_anywhere_stops_it_before_the_first_step(owner, golden):
    def play(*words, exit):
        return json.loads(owner.run_in_process("play", *words, "--json", exit=exit).stdout)

    errors = []
    for step, code in (*((step, 2) for step in MISTAKES), ("confirm: Sure", 3)):
        write(owner, f"steps:\n  - command: touch ran\n  - {step}\n")
        errors.append(play("mine", exit=code)["error"])
    golden("playbook-mistakes", *errors, play("stuck-clock", exit=2)["error"])
    assert not (owner["spark-a"].home / "ran").exists()

    # Every command of every shipped playbook is one that sparkctl takes.
    needed = {"driver-upgrade": ("--var", "baseline=1", "--var", "profile=qwen-tp2")}
    needed |= {"stuck-clock": ("--var", "node=spark-b"), "recover": ("--var", "smaller=small")}
    shipped = [one["name"] for one in play(exit=0)["playbooks"] if one["name"] != "mine"]
    assert needed.keys() < set(shipped)
    for name in shipped:
        assert play(name, *needed.get(name, ()), "--dry-run", exit=0)["steps"]


def steps_variables_and_failure(owner):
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

    planned = json.loads(owner.run_in_process("play", "mine", *given, "--dry-run", "--json").stdout)["steps"]
    assert planned[5]["does"] == "sparkctl up qwen-tp2"
    assert planned[5]["on_failure"] == ["on spark-a, spark-b: false", "sparkctl pause"]
    assert not (owner["spark-b"].home / text).exists()

    played = owner.json("play", "mine", *given, exit=1)
    assert results(played) == ["ok", "ok", "ignored", "ok", "failed", "not run", "failed", "ok"]
    assert played["steps"][4]["message"] == "spark-a: exit code 1"
    assert (owner["spark-a"].home / "said").read_text() == f"{text}\n"
    assert owner.status()["paused"] and owner.nothing_runs()

    shown = owner.run_in_process("play", "mine", *given, "--from-step", 5, exit=1).stdout
    assert ["1", "skipped"] in [line.split()[:2] for line in shown.splitlines()]
    assert "--from-step" not in shown  # its `on_failure` has changed what the steps before had left


def questions_and_reboots(owner):
    a, b = owner.sparks
    steps = "[{confirm: Shut it down}, {wait: unreachable, nodes: spark-b}, {confirm: Start it}, "
    write(owner, f"steps: {steps}{{wait: reachable}}, {{reboot: all}}, {{confirm: Done}}]")
    b.inject("no-sudo")
    answers = [
        ("Shut it down", lambda: b.inject("crash")),
        ("Start it", lambda: b.fix("crash")),
        ("may not reboot spark-b", lambda: b.inject("clean-reboot")),
        ("Done", lambda: "no"),
    ]

    code, said = play_at_a_terminal(owner, "mine", answers=answers)

    assert (code, "--from-step 6" in said) == (1, True), said
    assert [len(spark.record("boot")) for spark in (a, b)] == [1, 2]
    b.fix("no-sudo")


def after_reboot_brings_the_profile_back(owner):
    owner.run("up", "image-burst")
    owner.run("down", "--burst")
    assert owner.engines("spark-a") == ["flare"]
    owner.run("pause")
    owner["spark-b"].inject("reboot")
    owner["spark-b"].inject("gid", index=6)

    assert set(results(owner.json("play", "after-reboot"))) == {"ok"}

    assert owner.chat("qwen")


def a_reboot_of_its_own_spark_is_left_to_the_owner_with_the_way_on(owner):
    boots = [spark.record("boot") for spark in owner.sparks]
    owner.run("daemon", "stop")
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
    assert "`sudo reboot` on spark-a, spark-b yourself" in shown and "pause" not in shown
    assert "play mine --var profile=image-burst --var 'given=a b' --from-step 2" in shown
    assert [spark.record("boot") for spark in owner.sparks] == boots
