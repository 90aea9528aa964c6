"""A conversion under way: the recipe, and what has been made of it and said about it so far."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

from sparkctl.config.values import check_name
from sparkctl.recipes.recipe import Recipe
from sparkctl.recipes.runtimes import LLAMA_CPP, Runtime
from sparkctl.recipes.template import Use, Values

MODEL_PATHS = ("model", "resolved_model_path")


@dataclass
class Draft:
    recipe: Recipe
    runtime: Runtime
    notes: list[str]
    """What differs from the recipe."""
    warnings: list[str] = field(default_factory=list)
    """What runs the recipe's own code or opens the node, and so should be read before `up`."""
    vars: dict[str, str] = field(default_factory=dict)
    workload: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        recipe = self.recipe
        given: dict[str, str | None] = dict.fromkeys(MODEL_PATHS, recipe.model or None)
        given["model_revision"] = recipe.model_revision or None
        if self.runtime is LLAMA_CPP and "max_model_len" in recipe.defaults:
            given["ctx_size"] = "{max_model_len}"
        self.values = Values({**given, **self.runtime.defaults, **recipe.defaults})

    def placeholder(self, use: Use) -> str | None:
        """Return the profile's placeholder for a default, and add the default to the profile's `vars`."""
        if use.name in MODEL_PATHS and use.text == self.recipe.model:
            return "model" if self.workload.get("model") else None
        with contextlib.suppress(ValueError):
            self.vars[check_name(use.name)] = use.text
            return f"vars.{use.name}"
        return None
