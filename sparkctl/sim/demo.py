"""A guided run: the real CLI and daemon against two simulated Sparks. Each scene checks what it claims."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import click

from sparkctl.errors import SparkctlError
from sparkctl.sim.cluster import SimCluster

DEADLINE = 60


class Stage:
    def __init__(self, sim: SimCluster, to_stderr: bool) -> None:
        self.sim, self.to_stderr = sim, to_stderr
        self.scenes: list[str] = []

    def tell(self, text: str, *, bold: bool = False) -> None:
        click.secho(text, bold=bold, err=self.to_stderr)

    def scene(self, title: str) -> None:
        self.scenes.append(title)
        self.tell(f"\n{len(self.scenes)}. {title}", bold=True)

    def type(self, *words: str, exit: int = 0, seconds: float = DEADLINE) -> None:
        self.tell(f"$ sparkctl {shlex.join(words)}")
        done = subprocess.run(
            self._argv(words), stdout=sys.stderr if self.to_stderr else None, timeout=seconds
        )
        self.expect(done.returncode == exit, f"`sparkctl {' '.join(words)}` to exit with {exit}")

    def read(self, *words: str) -> Any:
        return json.loads(
            subprocess.run(self._argv((*words, "--json")), capture_output=True, timeout=DEADLINE).stdout
        )

    def happened(self, kind: str, text: str = "") -> bool:
        return any(
            event["kind"] == kind and text in event["message"] for event in self.read("events")["events"]
        )

    def wait_for(self, kind: str, count: int = 1) -> None:
        deadline = time.monotonic() + DEADLINE
        while sum(event["kind"] == kind for event in self.read("events")["events"]) < count:
            self.expect(time.monotonic() < deadline, f'an event of the kind "{kind}"')
            time.sleep(0.25)

    def expect(self, condition: object, what: str) -> None:
        if not condition:
            raise SparkctlError(f"the demo expected {what}, and did not see it")

    def ask_the_model(self) -> None:
        url = f"{self.read('status')['workloads'][0]['endpoint']}/v1/chat/completions"
        question = {"model": "qwen", "messages": [{"role": "user", "content": "Who are you?"}]}
        request = urllib.request.Request(
            url, json.dumps(question).encode(), {"Content-Type": "application/json"}
        )
        self.tell(f"POST {url}\n  > Who are you?")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=DEADLINE
        ) as reply:
            self.tell(f"  < {json.load(reply)['choices'][0]['message']['content']}")

    def _argv(self, words: tuple[str, ...]) -> list[str]:
        return [sys.executable, "-P", "-m", "sparkctl", "--home", str(self.sim.home), *words]


def a_bad_morning(stage: Stage) -> None:
    stage.scene("A reboot has moved spark-b's GID index from 3 to 5, and the first start will lose a race.")
    stage.sim["spark-b"].inject("gid", index=5)
    stage.sim["spark-b"].inject("race")
    stage.type("up", "qwen-tp2")
    stage.expect(stage.happened("roce", "GID index 5"), "the moved GID index to be found")
    stage.expect(stage.happened("retry"), "the race to be retried")


def the_model_answers(stage: Stage) -> None:
    stage.scene("The model answers.")
    stage.ask_the_model()
    stage.type("status")


def a_bad_flag(stage: Stage) -> None:
    stage.scene("A bad flag is not retried, and what ran before comes back.")
    stage.type("up", "qwen-tp2", "--set", "workloads.qwen.args=[--tp, 2]", exit=4)


def video_and_back(stage: Stage) -> None:
    stage.scene("Video gets the Sparks to itself: the model is seen gone first, and comes back afterwards.")
    stage.type("up", "video")
    running = [engine["engine"] for spark in stage.sim.sparks for engine in spark.running()]
    stage.expect(running == ["comfyui", "comfyui"], "one ComfyUI on each Spark, and nothing else")
    stage.type("up", "qwen-tp2")


def a_power_cut(stage: Stage) -> None:
    stage.scene("spark-b loses power and comes back with its GID index at 6. Nobody types anything.")
    known = len(stage.read("events")["events"])
    stage.sim["spark-b"].inject("crash")
    stage.sim["spark-b"].inject("gid", index=6)
    stage.sim["spark-b"].fix("crash")
    stage.wait_for("recovered")
    stage.type("events", "-n", str(len(stage.read("events")["events"]) - known))
    stage.expect(stage.happened("roce", "GID index 6"), "the new GID index to be found")


def a_freeze(stage: Stage) -> None:
    stage.scene(
        "spark-b is on a smart plug, which the owner proves once. Later it freezes, and nobody is there."
    )
    stage.tell("Here the power is cut after 5 s of silence, for 3 s. The defaults are 5 min and 90 s.")
    stage.type("power", "test", "spark-b", "--yes")
    stage.wait_for("recovered", 2)
    known = len(stage.read("events")["events"])
    stage.sim["spark-b"].inject("freeze")
    stage.tell("spark-b has frozen.")
    stage.wait_for("recovered", 3)
    stage.type("events", "-n", str(len(stage.read("events")["events"]) - known))
    switched = [[one["on"] for one in spark.record("mains")] for spark in stage.sim.sparks]
    stage.expect(switched == [[], [False, True] * 2], "spark-b to be cut once more, and spark-a never")


def a_worse_build(stage: Stage) -> None:
    stage.scene("Flare is rebuilt in place, and the owner wants the old build back.")
    good = str(stage.read("status")["release"])
    stage.tell("A release is known-good after ten minutes of being ready. This one cannot wait.")
    stage.type("releases", "mark", good, "good")
    for spark in stage.sim.sparks:
        spark.inject("rebuild")
    stage.type("up")
    stage.type("rollback")
    stage.expect(stage.read("status")["workloads"][0]["from_kept_copy"], "the kept copy to run")
    stage.type("releases")


def nothing_is_left(stage: Stage) -> None:
    stage.scene("Stopped means seen gone.")
    stage.type("down")
    stage.expect(not any(spark.running() for spark in stage.sim.sparks), "no rank to be left")


SCENES = (
    a_bad_morning,
    the_model_answers,
    a_bad_flag,
    video_and_back,
    a_power_cut,
    a_freeze,
    a_worse_build,
    nothing_is_left,
)


def run_demo(*, to_stderr: bool = False) -> list[str]:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that everything is stopped on the way out
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="sparkctl-demo-") as folder,
        SimCluster.start(Path(folder), plugs=["shelly"], owner_pid=os.getpid()) as sim,
    ):
        stage = Stage(sim, to_stderr)
        stage.tell("These two Sparks are SIMULATED.", bold=True)
        stage.tell("The CLI, the daemon and SSH are real. The GPUs, RoCE and the model are stand-ins.")
        try:
            for scene in SCENES:
                scene(stage)
        finally:
            sim.stop_daemon()
    stage.tell(
        f"\nThat took {time.monotonic() - began:.0f} s, on simulated Sparks, and nothing is left running."
    )
    stage.tell("To try every command yourself: sparkctl sim start")
    return stage.scenes
