"""Has each node patch its image with the profile's mods, once."""

import asyncio
from collections.abc import Collection

from sparkctl.cluster.mod_files import UnusableMod, read_unchanged
from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import Refused
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.tasks import together
from sparkctl.wire.mods import ApplyMods, FindPatched

# Beyond the build's own time: sending the files, and asking Docker for the result.
EXTRA_TIME = 90.0


async def apply_mods(
    run: RunningOperation, release: Release, reachable: Collection[str], as_stored: Collection[str] = ()
) -> Release:
    """Return the release with each patched image in place of the image that it was made from."""
    ranks = [(one, rank, node) for one in release.everything for rank, node in enumerate(one.node_names)]
    ranks = [
        (placed, rank, node) for placed, rank, node in ranks if node in reachable and placed.patch_key(rank)
    ]
    ranks = [one for one in ranks if one[0].name not in as_stored]
    images = await _patched_images(run, ranks)
    made = {(placed.name, node): image for (placed, _, node), image in zip(ranks, images, strict=True)}

    def pins(placed: PlacedWorkload) -> dict[str, object]:
        ids = {node: made.get((placed.name, node), pin.image_id) for node, pin in placed.pins.items()}
        return {"pins": {node: placed.pins[node].model_copy(update={"image_id": ids[node]}) for node in ids}}

    return release.changed(pins)


async def _patched_images(run: RunningOperation, ranks: list[tuple[PlacedWorkload, int, str]]) -> list[str]:
    """Build the images. A failure waits for every node's build, so that none is left running."""
    busy = [node for _, _, node in ranks]
    refusals: list[Refused] = []

    async def attempt(placed: PlacedWorkload, rank: int, node: str) -> str:
        try:
            image = await _patched_image(run, placed, rank, node)
        except Refused as refusal:
            image = ""
            refusals.append(refusal)
        busy.remove(node)
        if busy and not image and len(refusals) == 1:
            message = f"the mods failed; waiting for {', '.join(dict.fromkeys(busy))} to finish"
            run.record(EventKind.MODS, message, node=node, workload=placed.name)
        return image

    images = await together(attempt(*rank) for rank in ranks)
    if refusals:
        raise refusals[0]
    return images


async def _patched_image(run: RunningOperation, placed: PlacedWorkload, rank: int, node: str) -> str:
    build, key, client = placed.of_rank(rank).build, placed.patch_key(rank) or "", run.context.nodes[node]
    try:
        image = await client.ask(FindPatched(key), EXTRA_TIME)
        if image.error:
            unread = (read_unchanged(folder, placed.mods[folder]) for folder in build.mods)
            mods = await asyncio.to_thread(tuple, unread)
            names = ", ".join(mod.name for mod in mods)
            run.record(EventKind.MODS, f"applying {names} to {build.image}", node=node, workload=placed.name)
            request = ApplyMods(key, placed.pins[node].build or "", mods, placed.settings.timeouts.start)
            image = await client.ask(request, request.seconds + EXTRA_TIME)
        if image.location is None:
            raise AgentError(f"the patched image {image.error}")
    except (UnusableMod, Unreachable, AgentError) as error:
        raise Refused(
            f"cannot apply {placed.name}'s mods to {build.image} on {node}, and nothing was changed: {error}"
            "\n  next: correct the mod, or take it out of `build.mods`"
        ) from error
    return image.location
