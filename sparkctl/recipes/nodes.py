"""How many Sparks a recipe takes."""

import math
from collections.abc import Sequence

from sparkctl.engines.flags import find
from sparkctl.recipes.draft import Draft
from sparkctl.recipes.recipe import Recipe
from sparkctl.recipes.runtimes import SGLANG, SIZES


def size_in(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None


def count_by_defaults(recipe: Recipe) -> int:
    counted = SIZES[:2] if recipe.defaults.get("enable_dp_attention") else SIZES
    return _allowed(recipe, math.prod(size_in(recipe.defaults.get(name)) or 1 for name in counted))


def count_nodes(draft: Draft, words: Sequence[str]) -> int:
    """Count the nodes. The sizes in the command win, since the engine can run on no other number of GPUs."""
    recipe, runtime = draft.recipe, draft.runtime
    sizes = [size_in(find(words, *names)) for names in runtime.size_flags]
    if runtime is SGLANG and find(words, "--enable-dp-attention") is not None:
        sizes = sizes[:2]
    declared = count_by_defaults(recipe)
    if not any(sizes):
        # eugr's launcher looks at the command alone.
        count = _allowed(recipe, size_in(find(words, "--nnodes")) or 1) if recipe.is_eugr else declared
        draft.values.used.update(() if count < declared else SIZES)
        if count > 1 and runtime.size_flags:
            draft.notes.append(
                f"the command has no parallel size, so it is tensor-parallel over {count} nodes"
            )
        return count
    count = math.prod(filter(None, sizes))
    if count != _allowed(recipe, count):
        draft.notes.append(
            f"the recipe allows {_allowed(recipe, count)} node(s), but its command uses {count} GPU(s), so "
            f"`nodes` is {count}; change it together with the parallel size"
        )
    return count


def _allowed(recipe: Recipe, count: int) -> int:
    if recipe.solo_only or recipe.mode == "solo":
        return 1
    least = max(recipe.min_nodes, 2 if recipe.cluster_only or recipe.mode == "cluster" else 1)
    return min(max(count, least), recipe.max_nodes or max(count, least))
