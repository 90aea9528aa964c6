"""What the campaign runs. Each rank carries its part's name in its environment, so the judge needs no label."""

import functools
import itertools
import json
import os
from typing import NamedTuple

from tests.support.profiles import small

A, B, C, D = NODES = ("spark-a", "spark-b", "spark-c", "spark-d")
LOAD, ITEM = 0.4, 0.3
STALL = 20
RECOVERIES, WINDOW = 2, 60
SHORT_LEASE, LONG_LEASE = 4.0, 86400.0
# No episode lasts a day, so only a step of the clock could make this release known-good.
UNPROVEN = "next"
_edits = itertools.count(1)


class Group(NamedTuple):
    """Ranks that live and die together. Its nodes are machines, whatever the owner calls them."""

    part: str
    nodes: tuple[str, ...]

    def __repr__(self):
        return f"{self.part} on {'+'.join(node[-1] for node in self.nodes)}"


class Part(NamedTuple):
    """One version of one workload."""

    workload: str
    nodes: tuple[str, ...]
    settings: dict
    copies: bool = False
    secret: bool = False

    @property
    def exclusive(self):
        return self.settings.get("exclusive", False)

    @property
    def is_burst(self):
        return self.settings.get("class") == "burst"

    @property
    def unit(self):
        return "user_unit" in self.settings and f"user_unit:{self.settings['user_unit']}"


def _model(engine="vllm", **more):
    return small(engine, memory={"reserve": "48GiB"}, **more)


def _comfy(**more):
    build = {"binary": "~/ComfyUI/.venv/bin/python"}
    return {"engine": "comfyui", "cwd": "~/ComfyUI", "build": build, "memory": {"needs": "8GiB"}, **more}


def _ollama(port):
    return {"engine": "ollama", "class": "always-on", "port": port, "memory": {"needs": "4GiB"}}


def _service(name):
    return {"engine": "external", "user_unit": f"{name}.service", "class": "always-on", "control": True}


def _job(exclusive):
    return {"exclusive": exclusive, "memory": {"needs": "8GiB"}}


BURST = {"class": "burst"}
PARTS = {
    "llm": Part("llm", (A, B), _model(), secret=True),
    "llm-edited": Part("llm", (A, B), _model(), secret=True),
    "llm-next": Part("llm", (A, B), _model("flare", in_docker=True)),
    "llm-broken": Part("llm", (A, B), _model(args=["--no-such-flag"])),
    "llm-small": Part("llm", (A,), _model()),
    "coder": Part("coder", (C,), _model()),
    "video": Part("video", (B, C), _comfy(exclusive=True), copies=True),
    "paint": Part("paint", (C,), _comfy(port=8190, **BURST)),
    "draw": Part("draw", (A,), _comfy(port=8191, **BURST)),
    "embed": Part("embed", (D,), _ollama(11434)),
    "embed-edited": Part("embed", (D,), _ollama(11434)),
    "helper": Part("helper", (D,), _ollama(11435)),
    "speech": Part("speech", (C,), _service("speech")),
    "notes": Part("notes", (D,), _service("notes")),
    "batch": Part("job", (C, D), _job(True), copies=True),
    "render": Part("job", (A, B), _job(True), copies=True, secret=True),
    "light": Part("job", (C,), _job(False), copies=True),
}
JOBS = ("batch", "render", "light")
ADDED = ("paint", "draw")
SERVICES = ("speech", "notes")
BROKEN = "llm-broken"
FALLBACK, FALLS_BACK = "llm-small", ("chat", "duo")


class Files(NamedTuple):
    """What the owner's files say at one time."""

    llm: str = "llm"
    base: tuple[str, ...] = ("embed", "speech")
    names: tuple[str, ...] = NODES
    """What each machine is called."""

    def parts(self, profile):
        several = {
            "base": self.base,
            "chat": (self.llm,),
            "duo": (self.llm, "coder"),
            "next": ("llm-next", "coder"),
            "broken": (BROKEN,),
            "small": (FALLBACK,),
        }
        return several.get(profile, (profile,))


PROFILES = ("base", "chat", "duo", "next", "broken", "small", "video", *ADDED, *JOBS)


@functools.cache
def groups_of(part):
    nodes = PARTS[part].nodes
    return tuple(Group(part, (node,)) for node in nodes) if PARTS[part].copies else (Group(part, nodes),)


def write(owner, files, before=None):
    """Writes the files that differ from `before`."""
    if not before or before.names != files.names:
        nodes = [{"name": name, "ssh": machine} for name, machine in zip(files.names, NODES, strict=True)]
        owner.configure(nodes=nodes, base="base")
        _date(owner.home / "cluster.yaml")
    for profile in PROFILES:
        text = _text(files, profile)
        if not before or text != _text(before, profile):
            owner.profile(profile, text)
            _date(owner.home / f"profiles/{profile}.yaml")


def _date(file):
    """Edits that are seconds apart in virtual time may fall within one tick of the file system's clock."""
    os.utime(file, (0, next(_edits)))


def secret_file(owner):
    return owner.home / "hf.key"


@functools.cache
def _text(files, profile):
    def settings(name):
        part = PARTS[name]
        placed = part.settings | {"nodes": [files.names[NODES.index(node)] for node in part.nodes]}
        if part.unit:
            return placed
        env = {"PART": name} | ({"HF_TOKEN": {"file": "../hf.key"}} if part.secret else {})
        timeouts = {"start": "40s", "stall": f"{STALL}s", "stop": "2s", "drain": "1s", "memory": "5s"}
        budget = {} if name in JOBS else {"recovery": {"limit": RECOVERIES, "window": f"{WINDOW}s"}}
        return placed | {"env": env, "timeouts": timeouts} | budget

    if profile in JOBS:
        return json.dumps({"job": settings(profile)})
    document = {
        "known_good_after": "24h" if profile == UNPROVEN else "3s",
        "workloads": {PARTS[name].workload: settings(name) for name in files.parts(profile)},
    }
    return json.dumps(document | ({"fallback": "small"} if profile in FALLS_BACK else {}))
