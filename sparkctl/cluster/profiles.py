"""Reads a profile from its file and places it on the cluster, with `base` beside it."""

import asyncio
from collections.abc import Sequence

from sparkctl.cluster.context import Context
from sparkctl.cluster.mod_files import with_mods_read
from sparkctl.config.cluster import Cluster
from sparkctl.config.files import LoadedProfile, load_profile, profile_files
from sparkctl.errors import ConfigError
from sparkctl.plan.job import ANY_COMMAND
from sparkctl.plan.release import Release
from sparkctl.plan.resolve import resolve
from sparkctl.plan.warnings import dropped_programs, profile_warnings
from sparkctl.store.records import BASE


def last_profile(context: Context) -> str | None:
    return release.profile if (release := context.goals.wanted_release()) else None


def how_to_take_over(context: Context) -> str:
    if profile := last_profile(context):
        return f"run `sparkctl up {profile} --take-over`"
    return "give `sparkctl up --take-over` the profile that runs, which `sparkctl profiles` may list"


def require_not_a_workload(context: Context, name: str) -> None:
    """Explain the difference to an owner who has typed `down qwen`, and now types `up qwen`."""
    wanted = context.goals.wanted
    if name in wanted.layer_of and name not in profile_files(context.home):
        profile = wanted.releases[wanted.layer_of[name]].profile
        raise ConfigError(
            f'"{name}" is a workload of {profile}, and `up` takes a profile; `sparkctl restart {name}` starts it again'
        )


async def read_profile(
    context: Context,
    name: str | None,
    settings: Sequence[str] = (),
    *,
    command: Sequence[str] | None = (),
    trial: bool = False,
    with_base: bool = True,
) -> tuple[Release, list[str]]:
    """Return the release and the warnings about it. For a job, a `command` of None stands for any command."""
    cluster = context.config.read_for_placing()
    if (name := name or last_profile(context)) is None:
        raise ConfigError("no profile has been up yet, so name one; `sparkctl profiles` lists them")
    loaded = load_profile(context.home, name, settings)
    release = _place(context, loaded, settings, command, trial, with_base)
    warnings = dropped_programs(loaded) + profile_warnings(release, cluster)
    return await asyncio.to_thread(with_mods_read, release.alone()), warnings


async def read_base(context: Context) -> Release | None:
    release = declared_base(context)
    if release:
        context.config.read_for_placing()
    return release and await asyncio.to_thread(with_mods_read, release)


def declared_base(context: Context) -> Release | None:
    def place(cluster: Cluster, name: str) -> Release:
        release = resolve(load_profile(context.home, name), cluster)
        workloads = tuple(placed.model_copy(update={"in_base": True}) for placed in release.workloads)
        return release.model_copy(update={"role": BASE, "workloads": workloads, "guard": None})

    cluster = context.config.read()
    name = cluster.base
    return context.config.derived(BASE, lambda: place(cluster, name)) if name else None


async def read_placements(context: Context, name: str) -> list[Release]:
    """Place a fallback on each set of nodes that it could have, since any node may be the one that is lost."""
    cluster, loaded = context.config.read(), load_profile(context.home, name)
    turns = (cluster.nodes[first:] + cluster.nodes[:first] for first in range(len(cluster.nodes)))
    releases = (resolve(loaded, cluster.model_copy(update={"nodes": nodes}), trial=True) for nodes in turns)
    distinct: dict[frozenset[str], Release] = {}
    for release in releases:
        distinct.setdefault(frozenset(release.nodes), release)
    return [await asyncio.to_thread(with_mods_read, release) for release in distinct.values()]


def declared_profile(context: Context, name: str) -> Release:
    """Return what a profile's files say, with no mod read. It is cheap enough for every `status`."""
    return context.config.derived(
        ("profile", name), lambda: _place(context, load_profile(context.home, name), (), (), False)
    )


def _place(
    context: Context,
    loaded: LoadedProfile,
    settings: Sequence[str],
    command: Sequence[str] | None,
    trial: bool,
    with_base: bool = True,
) -> Release:
    cluster, name = context.config.read(), loaded.name
    # A file that a failed save left empty must not stop everything.
    if not {"workloads", "job"} & loaded.settings.model_fields_set:
        advice = "for a profile in which nothing runs, write `workloads: {}`"
        raise loaded.error((), f"has no `workloads`; {advice}")
    if command is None:
        command = ANY_COMMAND if loaded.settings.job else ()
    if loaded.settings.job and not loaded.settings.workloads and not command:
        raise ConfigError(
            f"{name} has only a job; start it with `sparkctl run {name}`, followed by `--` and your command"
        )
    if (fallback := loaded.settings.fallback) and fallback != name:
        _check_fallback(context, loaded, fallback)
    base = load_profile(context.home, cluster.base) if cluster.base and with_base else None
    release = resolve(loaded, cluster, base, command=command, trial=trial or bool(settings))
    release = release.model_copy(update={"overrides": tuple(settings)})
    # A fallback that extends its profile inherits the line that names it.
    return release.model_copy(update={"fallback": None}) if fallback == name else release


def _check_fallback(context: Context, loaded: LoadedProfile, name: str) -> None:
    try:
        release = resolve(load_profile(context.home, name), context.config.current)
    except ConfigError as error:
        raise loaded.error(("fallback",), str(error)) from None
    if not release.groups():
        raise loaded.error(("fallback",), f"{name} has no workload that could serve")
