"""What `up`, `down` and `restart` ask for, each turned into an operation that has passed its checks."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparkctl.checks import CHECKS, NEVER_SKIPPED
from sparkctl.config.files import load_profile
from sparkctl.config.inert import inert_settings
from sparkctl.control.admit import Admission, admit
from sparkctl.control.run import Run
from sparkctl.control.world import World
from sparkctl.errors import ConfigError, Refused, suggest
from sparkctl.plan.release import Group, Release
from sparkctl.plan.resolve import resolve
from sparkctl.store.records import Goal, Launch, Operation, Options
from sparkctl.wire.requests import TakeOver


@dataclass(frozen=True)
class Intent:
    operation: Operation
    headline: str
    kept: Sequence[tuple[Group, Launch]] = field(default_factory=list)


def read_profile(world: World, name: str | None, settings: Sequence[str] = ()) -> tuple[Release, list[str]]:
    """The profile placed on the cluster, and what in it has no effect."""
    cluster = world.read_cluster()
    if (name := name or last_profile(world)) is None:
        raise ConfigError("no profile has been up yet, so name one; `sparkctl profiles` lists them")
    loaded = load_profile(world.home, name, settings)
    return resolve(loaded, cluster, trial=bool(settings)), inert_settings(cluster, loaded.settings)


def last_profile(world: World) -> str | None:
    wanted = world.store.wanted
    return world.store.release(wanted.release).profile if wanted else None


def check_skips(options: Options) -> None:
    for name in options.skip:
        if name in NEVER_SKIPPED:
            raise ConfigError(f"--skip {name}: this check cannot be skipped")
        if name not in CHECKS:
            raise ConfigError(f'--skip: there is no check "{name}"; {suggest(name, CHECKS)}')


async def up(run: Run, profile: str | None, settings: Sequence[str]) -> Intent:
    world = run.world
    check_skips(run.options)
    release, notes = read_profile(world, profile, settings)
    for note in notes:
        run.tell("warning", note)
    admission = await admit(world, release, run.options)
    _refuse_or_warn(run, admission, f"start {release.profile}")
    if run.options.take_over:
        await _take_over(run)
    target = Goal(world.store.add_release(admission.release))
    operation = Operation("up", target, admission.fallback, run.options)
    return Intent(operation, f"up {release.profile} (release {target.release})", admission.switch.keep)


async def restart(run: Run, workload: str | None) -> Intent:
    world = run.world
    check_skips(run.options)
    world.last_good_cluster()
    if (wanted := world.store.wanted) is None:
        raise Refused("nothing has been up yet, so there is nothing to restart; run `sparkctl up PROFILE`")
    release = world.store.release(wanted.release)
    names = _named(release, workload)
    everything_is_down = set(wanted.down) >= set(names)
    down = tuple(name for name in wanted.down if name not in names or not everything_is_down)
    target = Goal(wanted.release, down)
    for node in (node for group in world.groups(target) for node in group.nodes if node not in world.fleet):
        raise Refused(
            f"cannot restart {release.profile}: {node} is no longer in cluster.yaml; run `sparkctl up`"
        )
    old = tuple(launch.id for launch in world.store.live_launches() if launch.workload in names)
    run.options = dataclasses.replace(run.options, replace=old)
    admission = await admit(world, release, run.options, stored=target)
    _refuse_or_warn(run, admission, f"restart {workload or release.profile}")
    return Intent(
        Operation("restart", target, admission.fallback, run.options),
        f"restart {workload or release.profile}",
    )


async def down(run: Run, workload: str | None) -> Intent:
    world = run.world
    if problem := world.last_good_cluster()[1]:
        run.tell("warning", problem)
    wanted = world.store.wanted
    if wanted is None:
        await _refuse_blind_down(world, workload)
        return Intent(Operation("down", None, None, run.options), "down")
    names = _named(world.store.release(wanted.release), workload)
    target = Goal(wanted.release, tuple(dict.fromkeys([*wanted.down, *names])))
    return Intent(Operation("down", target, wanted, run.options), f"down {workload or last_profile(world)}")


async def _refuse_blind_down(world: World, workload: str | None) -> None:
    if workload:
        raise ConfigError(f'there is no workload "{workload}", since no profile is up')
    for node, news in (await world.look(world.fleet)).replies.items():
        if others := {rank.labels.workload for rank in news.ranks if rank.running and not world.ours([rank])}:
            raise Refused(
                f"{node} runs {', '.join(sorted(others))} for another sparkctl, or for a database that is "
                "gone; stop it from there, or adopt it with `sparkctl up PROFILE --take-over`"
            )


def _named(release: Release, workload: str | None) -> list[str]:
    names = [placed.name for placed in release.workloads]
    if workload and workload not in names:
        raise ConfigError(f'{release.profile} has no workload "{workload}"; {suggest(workload, names)}')
    return [workload] if workload else names


def _refuse_or_warn(run: Run, admission: Admission, action: str) -> None:
    if failures := admission.failures:
        run.world.record(
            "refused", f"cannot {action}: {failures[0].check}: {failures[0].message}", node=failures[0].node
        )
        raise Refused("\n  ".join([f"cannot {action}, and nothing was changed:", *map(str, failures)]))
    for finding in admission.findings:
        if finding.level == "warn":
            run.say("warning", "; ".join(filter(None, [finding.message, finding.remedy])), node=finding.node)
        # The clock is never known at rest, and is read again once the engine runs.
        elif finding.level == "unknown" and finding.check != "gpu-clock":
            run.tell("warning", f"{finding.check} is unknown: {finding.message}", node=finding.node)


async def _take_over(run: Run) -> None:
    request = TakeOver(run.world.store.cluster_id)
    answers = await run.world.fleet.each(run.world.fleet, lambda client: client.ask(request))
    for node, count in answers.replies.items():
        if count:
            run.say("take-over", f"took over {count} rank(s)", node=node)
