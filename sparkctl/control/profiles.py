"""Reads a profile from its file and places it on the cluster, with `base` beside it."""

from collections.abc import Sequence

from sparkctl.config.files import load_profile
from sparkctl.control.mods import with_mods_read
from sparkctl.control.world import World
from sparkctl.errors import ConfigError
from sparkctl.plan.doubts import doubts
from sparkctl.plan.job import ANY_COMMAND
from sparkctl.plan.release import Release
from sparkctl.plan.resolve import resolve


def last_profile(world: World) -> str | None:
    wanted = world.store.wanted
    return world.store.release(wanted.release).profile if wanted else None


def read_profile(
    world: World,
    name: str | None,
    settings: Sequence[str] = (),
    *,
    command: Sequence[str] | None = (),
    trial: bool = False,
) -> tuple[Release, list[str]]:
    """And the doubts about it. A `command` of None stands for any, where the profile has a job."""
    cluster = world.read_cluster()
    if (name := name or last_profile(world)) is None:
        raise ConfigError("no profile has been up yet, so name one; `sparkctl profiles` lists them")
    loaded = load_profile(world.home, name, settings)
    # A file that a failed save left empty must not stop everything.
    if not {"workloads", "job"} & loaded.settings.model_fields_set:
        raise loaded.error(
            (), "has no `workloads`; for a profile in which nothing runs, write `workloads: {}`"
        )
    if command is None:
        command = ANY_COMMAND if loaded.settings.job else ()
    if loaded.settings.job and not loaded.settings.workloads and not command:
        raise ConfigError(f"{name} has only a job; start it with `sparkctl run {name} -- CMD`")
    base = load_profile(world.home, cluster.base) if cluster.base else None
    release = resolve(loaded, cluster, base, command=command, trial=trial or bool(settings))
    return with_mods_read(release), doubts(release, cluster)
