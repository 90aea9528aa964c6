"""One recipe as a profile, with all that should be said about it."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from sparkctl.config.explain import complain
from sparkctl.config.workload import Timeouts
from sparkctl.engines.flags import find
from sparkctl.errors import ConfigError
from sparkctl.recipes.command import convert_command
from sparkctl.recipes.container import convert_build, convert_docker
from sparkctl.recipes.draft import Draft
from sparkctl.recipes.environment import SECRET, convert_env
from sparkctl.recipes.memory import warn_of_memory
from sparkctl.recipes.overrides import with_overrides
from sparkctl.recipes.recipe import Unconvertible, read_recipe
from sparkctl.recipes.runtimes import LLAMA_CPP, SIZES, runtime_of
from sparkctl.units import exact_time

WORKLOAD = "llm"
KEY_ORDER = (
    *("engine", "nodes", "group", "backend", "build", "model", "host", "port", "ready", "openai"),
    *("command", "args", "workers", "env", "docker", "timeouts"),
)
DRAFT_MODEL_FLAGS = (
    "--speculative-config.model",
    "--speculative-draft-model-path",
    "--speculative-draft-model",
    "--draft-model",
)
NO_COMPLETIONS = re.compile(
    r"--(runner[ =]pooling|(task|convert)[ =](embed|score|classify|reward)|is-embedding|embeddings?\b|rerank)"
)
WHY_NOT = {
    "build_args": "sparkctl builds no image; build it with them yourself",
    "builder": "sparkctl builds no image",
    "containers": "`head.build` and `workers.build` give ranks different images",
    "layout": "`nodes` takes a list of names",
    "distribution_config": "`sparkctl sync` brings the model and the image; bring the rest yourself",
    "volumes": "it had no effect at the top of a recipe; `docker.mounts` takes mounts",
    "benchmark": "`sparkctl bench` measures the running model",
    "stop_after_post": "`sparkctl up --for TIME` ends a workload",
}


class Conversion(NamedTuple):
    profile: dict[str, Any]
    warnings: list[str]
    notes: list[str]


def convert(file: Path, profiles: Path) -> Conversion:
    """Convert a recipe's file into a profile that will be saved in the folder `profiles`."""
    notes: list[str] = []
    recipe, tree = read_recipe(file, notes)
    runtime = runtime_of(recipe)
    draft = Draft(with_overrides(recipe, runtime, notes), runtime, notes, workload={"engine": runtime.engine})
    try:
        words = convert_command(draft)
        _convert_executor(draft, file, profiles, convert_env(draft))
    except Unconvertible as error:
        raise ConfigError(complain(tree, ("command",), str(error))) from None
    _set_readiness(draft, words)
    _note_arguments(draft, words)
    warn_of_memory(draft, words)
    _note_dropped_settings(draft)
    description = recipe.description or recipe.metadata.get("description") or recipe.name or recipe.model
    workload = {key: draft.workload.get(key) for key in KEY_ORDER}
    used = {name: value for name, value in draft.vars.items() if f"${{vars.{name}}}" in repr(workload)}
    profile = {
        "description": " ".join(str(description).split()),
        "vars": used,
        "workloads": {WORKLOAD: _without_empties(workload, "build", "docker")},
    }
    warnings = list(dict.fromkeys(draft.warnings))
    return Conversion(_without_empties(profile), warnings, list(dict.fromkeys(notes)))


def _convert_executor(draft: Draft, file: Path, profiles: Path, exports: list[str]) -> None:
    if draft.recipe.executor != "local":
        draft.workload["build"] = convert_build(draft, file, profiles)
        draft.workload["docker"] = convert_docker(draft, exports)
        return
    draft.workload["build"] = {"binary": draft.workload.get("program")}
    draft.warnings.append("the command runs on the node itself, in no container")
    for key in sorted(draft.recipe.model_fields_set & {"container", "mods", "pre_exec", "executor_config"}):
        draft.notes.append(f"`{key}` is not carried over, since there is no container")


def _set_readiness(draft: Draft, words: list[str]) -> None:
    readiness = draft.recipe.readiness
    if NO_COMPLETIONS.search(" ".join(words)) or not readiness.inference:
        draft.workload["ready"] = {"http": "/health"}
        draft.notes.append("the model generates no text, so it counts as ready when /health answers")
    elif draft.runtime.engine == "command":
        draft.workload["openai"] = True
    waits = [wait for wait in (readiness.port_timeout_s, readiness.health_timeout_s) if wait is not None]
    seconds = sum(wait if 0 < wait < 86400 else 86400 for wait in waits)
    if seconds > Timeouts().start:
        draft.workload["timeouts"] = {"start": exact_time(round(seconds))}


def _note_arguments(draft: Draft, words: list[str]) -> None:
    has_key_in_env = any("API_KEY" in str(name) for name in draft.recipe.env)
    if find(words, "--api-key", "--auth-token"):
        draft.warnings.append(
            "the API key is in plain text; `api_key_file` keeps a key out of releases and `ps`"
        )
    elif find(words, "--host") in ("0.0.0.0", "::") and not has_key_in_env:
        draft.notes.append("it listens on every interface with no key, as the recipe did; see `api_key_file`")
    if draft.workload.get("backend") and draft.recipe.is_eugr and "command" not in draft.workload:
        draft.notes.append(
            "the command asks for Ray; `backend: mp` is how eugr's launcher runs it without --ray"
        )
    if draft.runtime is LLAMA_CPP and not draft.recipe.model.startswith("/") and not find(words, "--mmproj"):
        draft.notes.append(
            "sparkctl adds no vision projector by itself; if the model has "
            "one, put `--mmproj` and its path in `args`"
        )
    for name in (find(words, *DRAFT_MODEL_FLAGS), _speculative_model(words)):
        if name and re.fullmatch(r"[\w.-]+/[\w.-]+", name) and name != draft.recipe.model:
            draft.notes.append(f"it also loads {name}, which must be in the Hugging Face cache of every node")


def _speculative_model(words: list[str]) -> str | None:
    try:
        return str(json.loads(find(words, "--speculative-config") or "")["model"])
    except (ValueError, TypeError, KeyError):
        return None


def _note_dropped_settings(draft: Draft) -> None:
    recipe = draft.recipe
    defaults = {str(name): value for name, value in recipe.defaults.items() if value is not None}
    idle = [
        name if SECRET.search(f"_{name}".upper()) else f"{name}: {value}"
        for name, value in defaults.items()
        if name not in draft.values.used and not (name in SIZES and value == 1)
    ]
    if idle:
        draft.notes.append(f"defaults that the command never used are left out: {', '.join(idle)}")
    for key, where in (("post_exec", "in the head's container"), ("post_commands", "on the controller")):
        for hook in getattr(recipe, key):
            draft.warnings.append(f"this {key} hook, which ran {where}, is not carried over: {hook}")
    for key in (key for key, value in recipe.others.items() if (key, value) != ("builder", "docker-pull")):
        draft.notes.append("; ".join(filter(None, [f"`{key}` is not carried over", WHY_NOT.get(key)])))
    sections = {
        "metadata": recipe.metadata,
        "runtime_config": recipe.runtime_config,
        "readiness": recipe.readiness.others,
    }
    for section, settings in sections.items():
        if keys := [str(key) for key in settings if key not in ("description", "mods")]:
            draft.notes.append(f"not carried over from `{section}`: {', '.join(keys)}")
    if recipe.executor not in ("docker", "local"):
        draft.notes.append(f"`executor: {recipe.executor}` is not carried over; it runs in Docker")


def _without_empties(settings: dict[str, Any], *sections: str) -> dict[str, Any]:
    inner = {name: _without_empties(settings[name] or {}) for name in sections}
    return {key: value for key, value in (settings | inner).items() if value not in (None, "", [], {})}
