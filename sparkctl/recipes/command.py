"""The recipe's command as `args` for an engine that sparkctl knows, or else as a `command`."""

import os
import re
import shlex
from collections.abc import Sequence

from sparkctl.engines.flags import find, rough_words
from sparkctl.engines.llamacpp import RPC_SERVER
from sparkctl.engines.names import vllm
from sparkctl.recipes import shell
from sparkctl.recipes.default_command import command_of
from sparkctl.recipes.draft import MODEL_PATHS, Draft
from sparkctl.recipes.environment import without_fabric_values
from sparkctl.recipes.nodes import count_nodes, size_in
from sparkctl.recipes.runtimes import LLAMA_CPP, SGLANG, SIZES, VLLM, asks_for_ray
from sparkctl.recipes.template import Rendered, Use, for_profile, literal, plain, render, unfilled

ON_THE_PATH = ("vllm", "sglang", "llama-server", "flare", "python", "python3")
PER_RANK_SWITCHES = (vllm.HEADLESS.name,)
BACKEND = vllm.BACKEND.name


def convert_command(draft: Draft) -> list[str]:
    """Returns the words that the engine will get, for others to look through."""
    template, consumed = command_of(draft.recipe, draft.runtime)
    draft.values.used.update(consumed)
    rendered = render(template, draft.values)
    for name in unfilled(template, draft.values):
        draft.notes.append(f"{{{name}}} has no value in `defaults`, and stays in the command as it is")
    words = shell.split(rendered)
    if words and plain(words[0]) == "exec":
        words = words[1:]
    if words:
        words += _stages(draft, list(map(plain, words)))
    texts = list(map(plain, words)) if words else rough_words(plain(rendered))
    draft.workload["nodes"] = count_nodes(draft, texts)
    if draft.runtime is VLLM and asks_for_ray(draft.recipe, find(texts, BACKEND)):
        draft.workload["backend"] = "ray"
    if not (words and draft.runtime.engine != "command" and _as_args(draft, list(words))):
        _as_command(draft, rendered, words, texts)
    return texts


def _stages(draft: Draft, texts: Sequence[str]) -> list[Rendered]:
    """Return flags for parallel sizes that only `defaults` has, or their nodes would become tensor-parallel."""
    recipe = draft.recipe
    missing = {
        name: flags[0]
        for name, flags in zip(SIZES, draft.runtime.size_flags, strict=False)
        if (size_in(recipe.defaults.get(name)) or 1) > 1 and find(texts, *flags) is None
    }
    if recipe.is_eugr or draft.runtime is not VLLM or not missing.keys() & SIZES[1:]:
        return []
    draft.notes.append(f"the command gets {' and '.join(missing.values())} from `defaults`")
    pairs = ((literal(flag), render(f"{{{name}}}", draft.values)) for name, flag in missing.items())
    return [word for pair in pairs for word in pair]


def _as_args(draft: Draft, words: list[Rendered]) -> bool:
    """Give the workload a `model` and `args`. Return False if this is not plainly the engine with a model."""
    runtime = draft.runtime
    if not (start := re.match(runtime.starts, " ".join(map(plain, words)) + " ")):
        return False
    del words[: len(start[0].split())]
    model = _remove_flags(words, *runtime.model_flags)
    if model is None and words and not plain(words[0]).startswith("-"):
        model = plain(words.pop(0))
    if not model:
        return False
    if runtime is LLAMA_CPP and (file := _remove_flags(words, "--hf-file", "-hff")):
        model = f"{model.partition(':')[0]}:{os.path.basename(file)}"
    if (program := start[start.lastindex or 0]) not in ON_THE_PATH:
        folder, name = os.path.split(program)
        draft.workload["program"] = os.path.join(folder, "python3") if name == "sglang" else program
    _set_model(draft, model, find(list(map(plain, words)), "--revision"))
    _remove_derived_flags(draft, words)
    words += _name_flags(draft, list(map(plain, words)))
    words += _split_mode(draft, words)
    # The id is a name for clients to use, where `${model}` is a path.
    names = [place + 1 for place, word in enumerate(words) if plain(word) in runtime.name_flags]
    draft.workload["args"] = [
        for_profile(literal(model) if place in names and plain(word) == model else word, draft.placeholder)
        for place, word in enumerate(words)
    ]
    return True


def _remove_flags(words: list[Rendered], *flags: str) -> str | None:
    """Removes these flags, and gives the last one's value."""
    taken, place = None, 0
    while place < len(words):
        name, equals, value = plain(words[place]).partition("=")
        if name.replace("_", "-") not in flags:
            place += 1
            continue
        del words[place]
        has_value = not equals and name not in PER_RANK_SWITCHES and place < len(words)
        taken = plain(words.pop(place)) if has_value else value
    return taken


def _set_model(draft: Draft, model: str, revision: str | None) -> None:
    recipe = draft.recipe
    if recipe.model and model != recipe.model:
        draft.notes.append(f"the command serves {model}, so that is the `model`, and not {recipe.model}")
    revision = revision or (recipe.model_revision if model == recipe.model else None)
    # A profile takes what ends so for a path, and the rest of the file's name picks it as well.
    model = model.removesuffix(".gguf") if ":" in model else model
    draft.workload["model"] = f"{model}@{revision}" if revision and not model.startswith("/") else model


def _remove_derived_flags(draft: Draft, words: list[Rendered]) -> None:
    for flag in (*draft.runtime.group_flags, *PER_RANK_SWITCHES):
        if _remove_flags(words, flag) is not None:
            draft.notes.append(f"{flag} is dropped from the command; sparkctl derives it for each rank")
    if draft.runtime is VLLM:
        overruled = draft.values.get("distributed_executor_backend")
        if overruled or "backend" in draft.workload:
            _remove_flags(words, BACKEND)
        if overruled not in (None, "ray"):
            words += [literal(BACKEND), literal(overruled or "")]
    texts = list(map(plain, words))
    sizes = [size_in(find(texts, *names)) or 1 for names in draft.runtime.size_flags]
    if draft.runtime is SGLANG and sizes[2] == draft.workload["nodes"] > 1 and sizes[0] == 1:
        _remove_flags(words, *draft.runtime.size_flags[2])
        draft.workload["group"] = False
        draft.notes.append("SGLang's data parallelism is one server on each node, with no router before them")


def _name_flags(draft: Draft, texts: Sequence[str]) -> list[Rendered]:
    flags = draft.runtime.name_flags
    if flags and find(texts, *flags) is None and draft.values.get("served_model_name"):
        name = render("{served_model_name}", draft.values)
        return [literal(flags[0]), *(shell.split(name) or [name])]
    return []


def _split_mode(draft: Draft, words: list[Rendered]) -> list[Rendered]:
    if draft.runtime is not LLAMA_CPP or draft.workload["nodes"] == 1:
        return []
    _remove_flags(words, "--split-mode", "-sm")
    by_rows = (size_in(draft.recipe.defaults.get("tensor_parallel")) or 1) > 1
    return [literal("--split-mode"), literal("row" if by_rows else "layer")]


def _as_command(draft: Draft, script: Rendered, words: list[Rendered] | None, texts: list[str]) -> None:
    workload, recipe = draft.workload, draft.recipe
    by_path = any(one.use and one.use.name in MODEL_PATHS for one in script)
    if recipe.model and (by_path or recipe.brings_model):
        _set_model(draft, recipe.model, None)
    port = size_in(find(texts, "--port")) or size_in(draft.values.get("port"))
    host = draft.values.get("host") if (host := find(texts, "--host")) is None or "$" in host else host
    # Without one, it is the node's management address, which is what a launcher's $NODE_IP held.
    host = None if "$" in (host or "") else host
    workload |= {"host": host, "port": port or (8000 if draft.runtime.engine == "command" else None)}

    def placeholder(use: Use) -> str | None:
        if use.name in ("host", "port") and use.text == str(workload[use.name]):
            return use.name
        # Anything else is shell text, which a variable would not be.
        return draft.placeholder(use) if shlex.quote(use.text) == use.text else None

    added = _added_flags(draft, texts, by_path=by_path)
    if words and not re.match(r"\w+=", texts[0]):
        workload["command"] = [for_profile(word, placeholder) for word in words]
    else:
        text = without_fabric_values(draft, for_profile(script, placeholder))
        # Flags go to the last command, so nothing may follow it.
        text = re.sub(r"(?:\s+#[^\n'\"]*|[\s;]|\\\n)+\Z", "", text) + ' "$@"' if added else text
        workload["command"] = ["bash", "-c", text, *["bash"] * bool(added)]
        draft.warnings.append("the command is a shell script, which runs as it is in each container")
    workload["args"] = added
    if workload["nodes"] > 1:
        _add_workers(draft, added)


def _added_flags(draft: Draft, texts: list[str], *, by_path: bool) -> list[str]:
    runtime, nodes = draft.runtime, draft.workload["nodes"]
    added = [for_profile(word, draft.placeholder) for word in _name_flags(draft, texts)]
    if by_path and runtime.name_flags and not added and find(texts, *runtime.name_flags) is None:
        added = [runtime.name_flags[0], draft.recipe.model]
    if nodes > 1 and runtime.size_flags and all(find(texts, *names) is None for names in runtime.size_flags):
        added += [runtime.size_flags[0][0], "${world_size}"]
    if "backend" in draft.workload:
        return added + [BACKEND, "ray"] * (find(texts, BACKEND) != "ray")
    return added + [word for pair in runtime.group_flags.items() for word in pair if nodes > 1]


def _add_workers(draft: Draft, added: list[str]) -> None:
    workload, runtime = draft.workload, draft.runtime
    if runtime is VLLM and "backend" not in workload:
        workload["workers"] = {"args": [*added, "--headless"]}
    elif runtime is LLAMA_CPP:
        command = [RPC_SERVER, "--host", "${node_addr}", "--port", "${rendezvous_port}"]
        workload["workers"] = {"command": command, "args": []}
    elif runtime.engine == "command":
        workload["group"] = True
        if not runtime.group_flags:
            workload["workers"] = {"command": ["sleep", "infinity"]}
            draft.notes.append(
                f"how {runtime.name} reaches its other nodes is not carried over, so they only idle; "
                'see "Any other program" in docs/reference/engines.md'
            )
