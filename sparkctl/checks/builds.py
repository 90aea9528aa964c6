"""Whether the builds are on the nodes, and the same on all of them."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.needs import Needs, found, is_only_recorded, needs_of, pin_of
from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire.artifacts import Artifact, ArtifactQuery
from sparkctl.wire.facts import Facts

ALSO_RUNS = {"x86_64": "i386", "amd64": "386"}
REMEDIES = {
    "program": "install it on {node}, or set {name}'s `build.binary` to where it is",
    "path": "create it on {node}, or correct the path in {name}'s settings",
}


def check_binary(inputs: CheckInput) -> Iterator[Result]:
    yield from _check_builds(inputs, in_docker=False)
    yield from _check_paths_on_ray(inputs)


def check_image(inputs: CheckInput) -> Iterator[Result]:
    yield from _check_builds(inputs, in_docker=True)


def _check_builds(inputs: CheckInput, *, in_docker: bool) -> Iterator[Result]:
    first: dict[tuple[str, str | None], tuple[str, str | None]] = {}
    for placed, rank, node, facts in inputs.ranks(inputs.starting):
        declared = placed.of_rank(rank).build
        if bool(declared.image) != in_docker:
            continue
        needs = inputs.needs(placed, rank)
        wanted = dict.fromkeys(filter(None, (needs.build, needs.program, *needs.paths)))
        missing = [
            _missing(inputs, placed, node, need, found(need, facts))
            for need in wanted
            if found(need, facts).error
        ]
        if missing := [*missing, *_missing_mods(inputs, placed, rank, node)]:
            yield from missing
        elif needs.build and (foreign := _foreign(node, declared.image, needs, facts)):
            yield foreign
        elif needs.build:
            name, content = declared.image or needs.build.name, found(needs.build, facts).content
            pin = placed.pins.get(node)
            if inputs.is_pinned(placed) and pin and declared.mods:
                # Each node patched its own, so they are alike by what they were made from.
                content = pin.build
            same_as = (placed.name, declared.image or declared.binary or name)
            other, theirs = first.setdefault(same_as, (node, content))
            if inputs.is_pinned(placed) and pin and pin.build not in (None, content):
                level = "warn" if is_only_recorded(placed, rank) else "fail"
                message = (
                    f"{name} has changed since this release of {placed.name}, "
                    "and no copy of the old one is kept"
                )
                yield Result(
                    node, level, message, f"launch the build that is there now with {inputs.command('up')}"
                )
            elif theirs != content and placed.is_group:
                # Binaries that were built on each node differ even from one commit; images have no excuse.
                level = "fail" if in_docker else "warn"
                sync = f"run {inputs.command('sync', '--from', other)}"
                remedy = (
                    sync
                    if in_docker or "/" in (declared.binary or "")
                    else "install the same build on each node"
                )
                yield Result(node, level, f"{name} differs from the one on {other}", remedy)
            else:
                yield Result(node, "ok", f"{name} ({(content or '')[:12]})")


def other_processor(build: Artifact, facts: Facts) -> str | None:
    """Return the node's processor if the build is for another one. For an image, Docker says which the node has."""
    docker = facts.system and facts.system.docker
    is_image = not (build.location or "").startswith("/")
    own = (docker.processor if docker else None) if is_image else facts.login.processor
    return own if own and build.processor not in (None, own, ALSO_RUNS.get(own)) else None


def _foreign(node: str, image: str | None, needs: Needs, facts: Facts) -> Result | None:
    for need in filter(None, (needs.build, needs.program)):
        if own := other_processor(build := found(need, facts), facts):
            message = (
                f"{image or need.name} is built for {build.processor}, and the node's architecture is {own}"
            )
            pull = (
                f"pull it with `--platform linux/{own}` if it has such a build; else use an image that does"
            )
            return Result(
                node, "fail", message, pull if image else f"install or compile its {own} build on {node}"
            )
    return None


def _check_paths_on_ray(inputs: CheckInput) -> Iterator[Result]:
    """Check that each native rank has the model at rank 0's path, which is where Ray opens it."""
    first: dict[str, str] = {}
    for placed, rank, node, _ in inputs.ranks(inputs.starting):
        if not placed.on_ray or placed.of_rank(rank).build.image:
            continue
        path = inputs.model(placed, rank).location
        if path and first.setdefault(placed.name, path) != path:
            message = (
                f"Ray would open {placed.name}'s model at {first[placed.name]}, and here it is at {path}"
            )
            yield Result(
                node, "fail", message, "keep the model at the same path on every node, or set `backend: mp`"
            )


def _missing_mods(inputs: CheckInput, placed: PlacedWorkload, rank: int, node: str) -> Iterator[Result]:
    """Report mods that cannot be applied. A stored release has its patched image, and needs no mod's folder."""
    folders, pinned = placed.of_rank(rank).build.mods, inputs.is_pinned(placed)
    if pinned and folders and not placed.patch_key(rank):
        yield Result(
            node,
            "fail",
            f"{placed.name}'s mods were never applied on this node",
            f"run {inputs.command('up')} to apply them",
        )
    for folder in () if pinned else folders:
        if problem := placed.mods[folder].problem:
            yield Result(
                node,
                "fail",
                problem,
                "put the mod's folder at that path on the controller, or correct `build.mods`",
            )


def check_fallback(inputs: CheckInput) -> Iterator[Result]:
    for placed, rank, node, facts in inputs.ranks(inputs.fallback):
        needs = needs_of(placed, rank, facts.login, pinned=True)
        gone = [f"{need.name} {error}" for need in needs.all if (error := found(need, facts).error)]
        if gone := [*gone, *filter(None, [inputs.fallback_secrets.get(placed.name)])]:
            message = f"{placed.name} could not be brought back if this fails: {gone[0]}"
            yield Result(node, "fail", message, "put it back, or add --no-revert to go on without a way back")
        elif _rebuilt(placed, rank, node, facts):
            message = f"{placed.name} could not be brought back if this fails: its binary changed, and no copy is kept"
            yield Result(node, "fail", message, "add --no-revert to go on without a way back")
        else:
            yield Result(node, "ok", f"{placed.name} can be brought back if this fails")


def _rebuilt(placed: PlacedWorkload, rank: int, node: str, facts: Facts) -> bool:
    now = pin_of(needs_of(placed, rank, facts.login, pinned=True), facts)
    is_copied = not is_only_recorded(placed, rank) and not now.image_id
    return is_copied and placed.pins.get(node, now).build != now.build


def _missing(
    inputs: CheckInput, placed: PlacedWorkload, node: str, need: ArtifactQuery, artifact: Artifact
) -> Result:
    if need.kind != "image":
        remedy = REMEDIES[need.kind].format(node=node, name=placed.name)
    elif artifact.error != "is missing":
        remedy = (
            f"run `sudo systemctl start docker && sudo usermod -aG docker $USER` on {node}, "
            "and then `sparkctl daemon stop` here for a new login"
        )
    elif inputs.is_pinned(placed):
        remedy = (
            f"load that same image on {node}, or launch the one that is there now with {inputs.command('up')}"
        )
    else:
        remedy = f"run {inputs.command('sync')}"
    return Result(node, "fail", f"{need.name} {artifact.error}", remedy)
