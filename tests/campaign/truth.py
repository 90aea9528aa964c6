"""What really ran, from each Spark's own record."""

import json
import math
import threading
from dataclasses import dataclass

from tests.campaign.profiles import PARTS


@dataclass
class Life:
    node: str
    part: str
    generation: str
    began: float
    beside: tuple
    """What was alive on its node when it began."""
    ready: float = math.inf
    ended: float = math.inf
    hung: float = math.inf

    def __str__(self):
        return f"{self.part} ({self.generation}) on {self.node}"


class History:
    def __init__(self, lives=()):
        self.lives = list(lives)

    def between(self, first, last):
        return [life for life in self.lives if life.began <= last and life.ended >= first]

    def fellows(self, life):
        """The ranks that live and die with it, itself included."""
        if not PARTS[life.part].group:
            return [life]
        return [other for other in self.lives if other.generation == life.generation]

    def whole_since(self, life):
        """When the last rank of its group became ready."""
        part, fellows = PARTS[life.part], self.fellows(life)
        return (
            math.inf if part.group and len(fellows) < len(part.nodes) else max(one.ready for one in fellows)
        )


class Truth(History):
    """The history of simulated Sparks, read as it grows."""

    def __init__(self, sparks):
        super().__init__()
        self.sparks = sparks
        self._alive = {spark.name: {} for spark in sparks}
        self._read_to = dict.fromkeys(self._alive, 0)
        self._reading = threading.Lock()

    def catch_up(self):
        with self._reading:
            for spark in self.sparks:
                spark.hardware.tick()
                # Only the new part, since `spark.record()` grows slow over a thousand faults.
                with (spark.hardware.folder / "record.jsonl").open("rb") as record:
                    record.seek(self._read_to[spark.name])
                    for line in (line for line in record if line.endswith(b"\n")):
                        self._read_to[spark.name] += len(line)
                        self._take(spark.name, json.loads(line))

    def _take(self, node, entry):
        alive = self._alive[node]
        if entry["kind"] == "start":
            rank = entry["env"].get("SPARKCTL_RANK") or entry["container"]
            life = Life(
                node, entry["env"]["PART"], rank.rpartition("-")[0], entry["time"], (*alive.values(),)
            )
            alive[entry["pid"]] = life
            self.lives.append(life)
        elif entry["kind"] == "ready" and entry["pid"] in alive:
            alive[entry["pid"]].ready = entry["time"]
        elif entry["kind"] == "exit" and entry["pid"] in alive:
            alive.pop(entry["pid"]).ended = entry["time"]

    def note_hang(self, spark, now):
        """Only a model has tokens to stop making. Says whether one was hit."""
        self.catch_up()
        alive = self._alive[spark.name]
        hit = [alive[one["pid"]] for one in spark.running() if one["hung"] and one["pid"] in alive]
        for life in (hit := [life for life in hit if PARTS[life.part].group]):
            life.hung = min(life.hung, now)
        return bool(hit)
