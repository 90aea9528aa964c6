"""`top` and `status` on a terminal."""

import re

from tests.support.profiles import small
from tests.support.screen import Terminal
from tests.support.waiting import wait_until

NODE = r"^{} +█+▒*░*·*│·+┃·* .*GiB +2411 MHz +\d+ W .* 2$"


def test_top_follows_load_a_resize_a_lost_node_and_a_lost_daemon(owner):
    owner.run("up", "qwen-tp2")
    with Terminal(owner, "top") as top:
        top.shows(NODE.format("spark-b"))
        top.shows(r"^qwen +ready +0 +0% of [\d.]+M")
        assert {"green", "red", "cyan"} <= top.colours() and "ENDPOINT" not in top.text()

        owner["spark-a"].inject("slow-answer")
        answer = owner.in_background(owner.chat)
        top.shows(r"^qwen +ready +1 .* [1-9]\d* +.*[▂-█]$")
        owner["spark-a"].fix("slow-answer")
        answer.result()

        top.resize(160, 40)
        top.shows(rf"^qwen +ready +{re.escape(owner.endpoint())}")
        assert len(top.shows(NODE.format("spark-a"))[0]) == 160

        owner["spark-b"].inject("unplug")
        top.shows(r"\Aqwen-tp2 is unknown.*\n! spark-b is unreachable")
        top.shows(r"^spark-b +unreachable( +-)+$")
        owner["spark-b"].fix("unplug")

        owner.kill_daemon()
        top.shows(r"\A! as of \d+s ago: the daemon is not running")
        owner.until("ready")
        top.shows(r"\Aqwen-tp2 is ready")
        top.press("q")
        assert top.ends() == 0


def test_without_colour_or_a_terminal_and_with_text_that_tries_to_steer_it(owner):
    owner.profile("odd", llm=small("flare", build={"binary": "/\x1b]0;mine\x07\x1b[41m\x9b2J[bold]broken"}))
    owner.run("up", "odd", exit=3)
    owner["spark-b"].inject("log", line="RuntimeError: broken", exit=1)
    owner.run("up", "qwen-tp2", exit=1)
    with Terminal(owner, "top", columns=160, NO_COLOR="1") as top:
        top.shows(r"^qwen +failed")
        top.shows(r"\[bold\]broken")
        assert not top.colours() and not top.screen.title
        assert not re.search("\x07|\x9b|\x1b\\[41m", top.written.decode())
        top.press("\x03")
        assert top.ends() == 130

    with Terminal(owner, "status") as status:
        assert status.ends() == 1
        status.shows(r"\Aqwen-tp2 is failed.*\n! qwen: (.*\n)+  next: `sparkctl logs qwen` shows why")
    with Terminal(owner, "profiles", columns=60, lines=60) as profiles:
        assert profiles.ends() == 0
        assert max(map(len, profiles.written.decode().splitlines())) <= 60

    assert "\x1b" not in (once := owner.run("top").stdout) and "208 MHz" in once
    assert owner.json("top")["nodes"][0]["gpu"]["clock_mhz"] == 208


def test_nvidia_smi_runs_only_for_someone_who_looks_and_never_piles_up(sparks):
    owner = sparks(1)
    spark, calls = owner["spark-a"], owner.home / "calls"
    real = owner.shell("spark-a", "command -v nvidia-smi").strip()
    owner.shell("spark-a", f'mv "{real}" "{real}.real"')
    with open(real, "w") as wrapper:
        wrapper.write(f'#!/bin/sh\necho "$1" >> "{calls}"\nexec "{real}.real" "$@"\n')
    owner.shell("spark-a", f'chmod +x "{real}"')
    owner.stays(lambda _: not calls.exists())

    spark.inject("nvidia-smi-hang")
    looks = [owner.start("top", "--json") for _ in range(3)]
    assert all("nvidia-smi" in owner.finish(look).stdout for look in looks)
    node = wait_until(
        lambda: "within" in (node := owner.json("top")["nodes"][0])["gpu"]["error"] and node, "its deadline"
    )
    assert node["memory_available"] and node["gpu"]["clock_mhz"] is None
    assert len(calls.read_text().splitlines()) == 1
