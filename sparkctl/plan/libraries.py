"""Where a rank looks for shared libraries before the system's own."""

from sparkctl.plan.needs import mounted_from, on_node
from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire.facts import Login


def library_path(placed: PlacedWorkload, rank: int, login: Login) -> dict[str, str]:
    """Each folder as the rank sees it, with its place on the node, which is empty for one inside an image."""
    settings, path = placed.of_rank(rank), placed.known_env(rank).get("LD_LIBRARY_PATH", "")
    folders = [on_node(folder, settings, login) for folder in path.split(":") if folder]
    if settings.build.image:
        return {folder: mounted_from(folder, settings, login) or "" for folder in folders}
    return {folder: folder for folder in folders}
