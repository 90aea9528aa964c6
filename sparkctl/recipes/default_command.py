"""The command that a recipe without one stands for."""

import json
import shlex

from sparkctl.recipes.recipe import Recipe, Unconvertible
from sparkctl.recipes.runtimes import ANY, SIZES, Runtime

NEVER_FLAGS = (*SIZES, "served_model_name", "draft_model_revision", "init_port")
"""sparkrun's own. The served name is added to any command that lacks it."""
BOOLEANS = {"true": True, "false": False}


def command_of(recipe: Recipe, runtime: Runtime) -> tuple[str, list[str]]:
    """Return the command's template, and the defaults that went into it other than as placeholders."""
    if recipe.command.strip():
        return recipe.command, []
    if not runtime.bare_command:
        raise Unconvertible(
            f'is missing, and sparkctl does not know how "{runtime.name}" is started; add one'
        )
    defaults = {str(name): value for name, value in {**runtime.defaults, **recipe.defaults}.items()}
    known = defaults if runtime.hyphenated == ANY else ["host", "port", *runtime.hyphenated.split()]
    flags = {name: f"--{name.replace('_', '-')}" for name in known if name not in NEVER_FLAGS}
    flags |= runtime.renamed
    words, consumed = [runtime.bare_command], []
    for name, value in defaults.items():
        if name in flags and value is not None:
            words += _flag(runtime, name, flags[name], value)
            consumed.append(name)
    return " ".join(words), consumed


def _flag(runtime: Runtime, name: str, flag: str, value: object) -> list[str]:
    if (is_on := BOOLEANS.get(str(value).lower())) is not None:
        on, off = runtime.switches.get(name, (flag, ""))
        return [on if is_on else off]
    if isinstance(value, list):
        return [flag, shlex.join(map(str, value))]
    if isinstance(value, dict):
        return [flag, shlex.quote(json.dumps(value)).replace("{", "{{").replace("}", "}}")]
    # JSON is one word, and a row of numbers is several.
    return [flag, f"'{{{name}}}'" if str(value).startswith(("{", "[")) else f"{{{name}}}"]
