"""Whether the weights are on the nodes, whole, and the same on all of them."""

import posixpath
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.config.workload import Workload
from sparkctl.plan.needs import found
from sparkctl.plan.tokenizer import lacks_tokenizer, needs_tokenizer
from sparkctl.units import MIB
from sparkctl.wire.artifacts import WEIGHTS, Artifact, ArtifactQuery

# Above this, a folder is taken to hold weights in a format that is not known here.
MAX_METADATA_BYTES = 128 * MIB


def check_model(inputs: CheckInput) -> Iterator[Result]:
    sync = inputs.command("sync")
    first: dict[str, tuple[str, Artifact]] = {}
    for placed, rank, node, facts in inputs.ranks(inputs.starting):
        if (need := inputs.needs(placed, rank).model) is None:
            continue
        model = inputs.model(placed, rank)
        if model.denied:
            yield _denied(node, need, model, placed.of_rank(rank), facts.login.user)
        if model.error:
            if model.location or not model.denied:
                yield Result(node, "fail", f"{need.name} {model.error}", _remedy(need, model, sync))
            continue
        other, theirs = first.setdefault(placed.name, (node, model))
        pin = placed.pins.get(node)
        if inputs.is_pinned(placed) and pin and pin.model not in (None, model.content):
            yield Result(
                node, "warn", f"{need.name} has other files or sizes than it had when this release was stored"
            )
        elif placed.is_group and (difference := _difference(need, model, theirs)):
            # A folder may hold each rank's own part. A revision has no such excuse.
            level = "fail" if need.kind == "hub-model" and model.content != theirs.content else "warn"
            remedy = f"run {inputs.command('sync', '--from', other)}" if level == "fail" else f"run {sync}"
            yield Result(node, level, f"{need.name} differs from the one on {other}: {difference}", remedy)
        elif model.config.problem and placed.engine.name in ("vllm", "sglang"):
            yield Result(
                node,
                "fail",
                f"{need.name}'s config.json {model.config.problem}",
                f"correct that file on {node}, or download the model again",
            )
        elif _has_no_weights(model):
            message = f"{need.name} holds no weights, only {len(model.files)} small file(s)"
            yield Result(node, "warn", message, "finish its download, or point `model` at the weights")
        elif model.config.heads and needs_tokenizer(placed) and lacks_tokenizer(model.files):
            message = f"{need.name} has no tokenizer, so {placed.engine.name} will probably not start"
            yield Result(node, "warn", message, f"`{sync}` looks for one on the other nodes and on the Hub")
        elif not model.denied:
            yield Result(node, "ok", f"{need.name}, {len(model.files)} file(s), whole")


def check_drafts(inputs: CheckInput) -> Iterator[Result]:
    sync = inputs.command("sync")
    for placed, rank, node, facts in inputs.ranks(inputs.starting):
        settings = placed.of_rank(rank)
        is_online = settings.command or settings.env.get("HF_HUB_OFFLINE") in ("0", "false")
        for need in inputs.needs(placed, rank).drafts:
            if (draft := found(need, facts)).error:
                may_load = draft.denied or (is_online and need.kind == "hub-model")
                message = f"{need.name}, which `args` names, {draft.error}"
                yield Result(node, "warn" if may_load else "fail", message, _remedy(need, draft, sync))


def _has_no_weights(model: Artifact) -> bool:
    if model.config.weights_at or model.location in (None, *model.files):
        return False
    return model.size < MAX_METADATA_BYTES and not any(file.endswith(WEIGHTS) for file in model.files)


def _remedy(need: ArtifactQuery, model: Artifact, sync: str) -> str:
    if model.second and not model.second.location:
        return (
            f"{sync} copies it from a node that has it; if none has it, "
            "correct `checkpoint_root` in config.json"
        )
    if model.flaws or model.files:
        return f"run {sync}"
    if need.kind == "hub-model":
        return f"{sync} copies or downloads it; if it is in another cache, set HF_HOME in `env`"
    return f"{sync} copies it from a node that has it; if none has it, mount its disk or correct the path"


def _denied(node: str, need: ArtifactQuery, model: Artifact, settings: Workload, user: str) -> Result:
    assert model.denied
    whose, remedy = model.denied, model.denied.remedy(user)
    if model.location and not any(flaw.state == "unreadable" for flaw in model.flaws):
        return Result(node, "warn", f"{need.name} can be read, but a download would fail: {whose}", remedy)
    # A container's root can read what this user cannot.
    may_load = model.location and settings.build.image and not settings.docker.user
    message = f"{need.name} is unreadable for {user}, so it was not checked: {whose}"
    return Result(node, "unknown" if may_load else "fail", message, remedy)


def _difference(need: ArtifactQuery, model: Artifact, theirs: Artifact) -> str | None:
    if need.kind == "hub-model" and model.content != theirs.content:
        return f"revision {model.content!s:.12}, not {theirs.content!s:.12}"
    own, other = ({posixpath.basename(file) for file in one.files} for one in (model, theirs))
    if own != other:
        return f"it lacks {min(other - own)}" if other - own else f"it also has {min(own - other)}"
    own_sizes, other_sizes = ((one.content, one.second and one.second.size) for one in (model, theirs))
    return "its files have other sizes" if own_sizes != other_sizes else None
