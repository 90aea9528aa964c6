"""Where a rank looks for shared libraries before the system's own."""

from sparkctl.config import placeholders
from sparkctl.plan.needs import mounted_from, on_node
from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire.facts import Login


def library_path(placed: PlacedWorkload, rank: int, login: Login) -> dict[str, str]:
    """Each folder as the rank sees it, with its place on the node, which is empty for one inside an image."""
    settings = placed.of_rank(rank)
    written = settings.env.get("LD_LIBRARY_PATH")
    path = placeholders.fill_early(written, placed.vars) if isinstance(written, str) else None
    folders = [on_node(folder, settings, login) for folder in (path or "").split(":") if folder]
    if settings.build.image:
        return {folder: mounted_from(folder, settings, login) or "" for folder in folders}
    return {folder: folder for folder in folders}
