"""Reads a profile from its file and places it on the cluster, with `base` beside it."""

from collections.abc import Sequence

from sparkctl.cluster.context import Context
from sparkctl.cluster.mod_files import with_mods_read
from sparkctl.config.files import load_profile
from sparkctl.errors import ConfigError
from sparkctl.plan.job import ANY_COMMAND
from sparkctl.plan.release import Release
from sparkctl.plan.resolve import resolve
from sparkctl.plan.warnings import profile_warnings


def last_profile(context: Context) -> str | None:
    return release.profile if (release := context.goals.wanted_release()) else None


def read_profile(
    context: Context,
    name: str | None,
    settings: Sequence[str] = (),
    *,
    command: Sequence[str] | None = (),
    trial: bool = False,
) -> tuple[Release, list[str]]:
    """Return the release and the warnings about it. For a job, a `command` of None stands for any command."""
    cluster = context.config.read()
    if (name := name or last_profile(context)) is None:
        raise ConfigError("no profile has been up yet, so name one; `sparkctl profiles` lists them")
    release = _place(context, name, settings, command, trial)
    return with_mods_read(release), profile_warnings(release, cluster)


def declared_profile(context: Context, name: str) -> Release:
    """Return what a profile's files say, with no mod read. It is cheap enough for every `status`."""
    return context.config.derived(("profile", name), lambda: _place(context, name, (), (), False))


def _place(
    context: Context, name: str, settings: Sequence[str], command: Sequence[str] | None, trial: bool
) -> Release:
    cluster = context.config.read()
    loaded = load_profile(context.home, name, settings)
    # A file that a failed save left empty must not stop everything.
    if not {"workloads", "job"} & loaded.settings.model_fields_set:
        advice = "for a profile in which nothing runs, write `workloads: {}`"
        raise loaded.error((), f"has no `workloads`; {advice}")
    if command is None:
        command = ANY_COMMAND if loaded.settings.job else ()
    if loaded.settings.job and not loaded.settings.workloads and not command:
        raise ConfigError(f"{name} has only a job; start it with `sparkctl run {name} -- CMD`")
    base = load_profile(context.home, cluster.base) if cluster.base else None
    return resolve(loaded, cluster, base, command=command, trial=trial or bool(settings))
