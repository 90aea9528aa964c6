"""The command lines that sparkctl derives for the shipped profiles, the manual's examples and its starters."""

import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_profile, profile_files
from sparkctl.home import Home
from sparkctl.plan.ranks import plan_group
from sparkctl.plan.resolve import resolve
from sparkctl.setup.starter_profiles import TEMPLATE
from tests.support.facts import facts
from tests.support.manual import examples

NODES = ("spark-a", "spark-b", "spark-c", "spark-d")
# The last word before each engine's own arguments.
STARTS = {"vllm": "serve", "sglang": "sglang.launch_server", "llama.cpp": "llama-server"}
# It has every setting from which a flag is derived.
FULL = (
    "workloads: {llm: {engine: %s, nodes: 2, model: org/model, api_key_file: key, memory: {reserve: 9GiB}}}"
)


class Launch(NamedTuple):
    name: str
    engine: str
    words: list[str]


def profiles() -> dict[str, str]:
    """Those that are not shipped as files, by name."""
    named = [example for example in examples() if (example.file or "").startswith("profiles/")]
    return {
        **{Path(example.file or "").stem: example.text for example in named},
        **{f"plain-{engine.removesuffix('.cpp')}": FULL % engine for engine in STARTS},
        "starter": TEMPLATE,
    }


def launches(others: dict[str, str]) -> Iterator[Launch]:
    cluster = Cluster.model_validate({"nodes": list(NODES)})
    nodes = {name: facts(number) for number, name in enumerate(NODES, 1)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "profiles").mkdir()
        for name, text in others.items():
            Path(folder, f"profiles/{name}.yaml").write_text(text)
        home = Home.find(folder)
        for name in profile_files(home):
            for group in resolve(load_profile(home, name), cluster).groups():
                engine = group.workload.engine.name
                for rank, plan in enumerate(
                    plan_group(group, nodes, "cluster", 1) if engine in STARTS else ()
                ):
                    if words := _own_words(engine, list(plan.argv), plan.env):
                        yield Launch(f"{name}, rank {rank}", engine, words)


def _own_words(engine: str, argv: list[str], env: dict[str, str]) -> list[str]:
    if extra := env.get("EXTRA_SGLANG_ARGS"):  # deepseek-tp4's image adds these to a line of its own
        return ["--model-path", "model", *shlex.split(extra)]
    return argv[argv.index(STARTS[engine]) + 1 :] if STARTS[engine] in argv else []
