"""What the campaign runs. Each workload carries its part's name in its environment, for the checker."""

from typing import NamedTuple

import yaml

from tests.support.profiles import small

NODES = ("spark-a", "spark-b")
STALL = 3
RECOVERIES = 3


class Part(NamedTuple):
    workload: str
    nodes: tuple[str, ...]
    group: bool = False
    exclusive: bool = False


PARTS = {
    "llm": Part("llm", NODES, group=True),
    "llm-next": Part("llm", NODES, group=True),
    "llm-broken": Part("llm", NODES, group=True),
    "comfy": Part("comfy", NODES[:1]),
    "video": Part("video", NODES, exclusive=True),
    "job": Part("job", NODES, exclusive=True),
}
PROFILES = {
    "chat": ("llm",),
    "burst": ("llm", "comfy"),
    "next": ("llm-next",),
    "broken": ("llm-broken",),
    "video": ("video",),
    "batch": ("job",),
}


def write_profiles(owner):
    model = {"nodes": 2, "memory": {"reserve": "28GiB"}}
    comfy = {
        "engine": "comfyui",
        "class": "burst",
        "cwd": "~/ComfyUI",
        "build": {"binary": "~/ComfyUI/.venv/bin/python"},
        "memory": {"needs": "12GiB"},
    }
    settings = {
        "llm": small("vllm", **model),
        "llm-next": small("flare", in_docker=True, **model),
        "llm-broken": small("vllm", args=["--no-such-flag"], **model),
        "comfy": comfy,
        "video": comfy | {"exclusive": True, "nodes": "all"},
    }
    timeouts = {"start": "40s", "stall": f"{STALL}s", "stop": "2s", "drain": "1s", "memory": "10s"}
    common = {"timeouts": timeouts, "recovery": {"limit": RECOVERIES}}
    for name, parts in PROFILES.items():
        if name == "batch":
            job = {"nodes": "all", "exclusive": True, "env": {"PART": "job"}, "memory": {"needs": "8GiB"}}
            profile = {"job": job}
        else:
            workloads = {
                PARTS[part].workload: settings[part] | common | {"env": {"PART": part}} for part in parts
            }
            # `next` never proves itself, so spending its budget rolls it back.
            profile = {"known_good_after": "1h" if name == "next" else "100ms", "workloads": workloads}
        owner.profile(name, yaml.safe_dump(profile, sort_keys=False))
