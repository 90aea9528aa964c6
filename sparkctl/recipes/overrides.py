"""Settles a recipe's `overrides` for Sparks, at the recipe's own number of nodes."""

import operator
from collections.abc import Mapping
from typing import Any

from sparkctl.recipes.nodes import count_by_defaults
from sparkctl.recipes.recipe import Recipe
from sparkctl.recipes.runtimes import VLLM, Runtime, asks_for_ray

SPARK = {
    "gpus_per_node": 1,
    "platform": "dgx-spark",
    "vendor": "nvidia",
    "accelerator": "gb10",
    "arch": {"sm_121", "sm_121a", "sm121", "121", "12.1"},
    "memory_gb": 121,
}
PARALLEL_KINDS = {"tp": "tensor", "pp": "pipeline", "dp": "data", "ep": "expert", "cp": "context"}
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Undecidable(Exception):
    """The selector or operator that is not known."""


def with_overrides(recipe: Recipe, runtime: Runtime, notes: list[str]) -> Recipe:
    on_ray = asks_for_ray(recipe, "ray" if "-backend ray" in " ".join(recipe.command.split()) else None)
    facts = {
        **SPARK,
        **{short: recipe.defaults.get(f"{kind}_parallel", 1) for short, kind in PARALLEL_KINDS.items()},
        "nodes": count_by_defaults(recipe),
        "runtime": f"vllm-{'ray' if on_ray else 'distributed'}" if runtime is VLLM else runtime.name,
        "runtime_family": runtime.name,
    }
    settled = recipe
    for override in recipe.overrides:
        changed = [*override.defaults, *override.env, *(["container"] if override.container else [])]
        what = f"the override of {', '.join(map(str, changed)) or 'nothing'} for {override.when}"
        try:
            applies = _all_hold(override.when, facts, recipe.defaults)
        except Undecidable as error:
            notes.append(f"{what} is left out, since `{error}` cannot be decided here")
            continue
        notes.append(
            f"{what} is written into the profile, and always applies"
            if applies
            else f"{what} does not apply, and is left out"
        )
        if "memory_gb" in override.when:
            notes.append(f"{what} was decided for a 128 GB Spark")
        if applies:
            changes = {"defaults": settled.defaults | override.defaults, "env": settled.env | override.env}
            container = override.container or settled.container
            settled = settled.model_copy(update={**changes, "container": container})
    return settled


def _all_hold(when: Mapping[str, Any], facts: Mapping[str, Any], defaults: Mapping[str, Any]) -> bool:
    tests = []
    for selector, condition in when.items():
        if selector == "config" and isinstance(condition, dict):
            tests += [_holds(wanted, defaults.get(name)) for name, wanted in condition.items()]
        elif selector in facts:
            tests.append(_holds(condition, facts[selector]))
        else:
            raise Undecidable(selector)
    return all(tests)


def _holds(condition: Any, fact: Any) -> bool:
    tests = condition if isinstance(condition, dict) else {"in": condition}
    return all([_passes(name, wanted, fact) for name, wanted in tests.items()])  # noqa: C419  (each may raise)


def _passes(test: str, wanted: Any, fact: Any) -> bool:
    if test in COMPARISONS:
        pair = _comparable(fact), _comparable(wanted)
        return all(isinstance(one, float) for one in pair) and bool(COMPARISONS[test](*pair))
    if test not in ("eq", "in", "ne", "not_in"):
        raise Undecidable(test)
    spellings = set(map(_comparable, fact if isinstance(fact, set) else [fact] * (fact is not None)))
    found = not spellings.isdisjoint(map(_comparable, wanted if isinstance(wanted, list) else [wanted]))
    return found == (test in ("eq", "in"))


def _comparable(value: Any) -> Any:
    try:
        return float(str(value))
    except ValueError:
        return str(value).lower()
