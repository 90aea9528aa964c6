"""What the overview adds to a snapshot: one sentence of state, and a button for each next step."""

import re
from collections.abc import Iterator

from sparkctl.api.overview import Action, ListedProfile, ProblemWithActions, Profiles
from sparkctl.api.problems import Problem, ProblemCode
from sparkctl.api.status import Reachability, Status
from sparkctl.config.files import load_profile_file, profile_files
from sparkctl.errors import ConfigError
from sparkctl.home import Home, shipped
from sparkctl.states import State

PREDICATES = {
    State.READY: "is ready",
    State.STARTING: "is starting",
    State.STOPPING: "is stopping",
    State.DEGRADED: "is degraded",
    State.FAILED: "has failed",
    State.STOPPED: "is stopped",
    State.UNKNOWN: "cannot be seen",
}


def summary_of(status: Status) -> str:
    lost = [node.name for node in status.nodes if node.state is Reachability.UNREACHABLE]
    unreachable = f"{len(lost)} nodes are unreachable" if lost[1:] else lost and f"{lost[0]} is unreachable"
    joint = ", because " if status.state is State.UNKNOWN and status.profile else ", and "
    return _what_runs(status) + (f"{joint}{unreachable}" if unreachable else "") + "."


def _what_runs(status: Status) -> str:
    jobs = [layer.profile for layer in status.layers if layer.kind == "job"]
    own = [one for one in status.workloads if one.layer == "profile"]
    if jobs and all(one.state is State.STOPPED for one in own):
        waits = f" while {status.profile} waits" if any(one.displaced_by for one in own) else ""
        return f"A job of {' and '.join(jobs)} is running{waits}"
    if status.fallback:
        return f"{status.fallback.profile} serves in place of {status.profile}"
    if status.profile is None and any(
        one.code is ProblemCode.OTHER_CONTROLLER and one.nodes for one in status.problems
    ):
        return "Another sparkctl controls these nodes"
    if status.profile is None:
        return "No profile is active" if status.workloads else "No profile is up"
    return f"{status.profile} {PREDICATES[status.state]}"


def with_actions(problem: Problem) -> ProblemWithActions:
    """The buttons are read out of the remedy, so the two cannot disagree."""
    commands = re.findall(r"`sparkctl ([^`]+)`", problem.remedy or "")
    actions = (action for command in dict.fromkeys(commands) for action in _actions_for(command.split()))
    return ProblemWithActions(**vars(problem), actions=tuple(actions))


def _actions_for(words: list[str]) -> Iterator[Action]:
    if any(word.isupper() for word in words):  # a placeholder, which the owner has to fill in
        return
    match words:
        case ["restart"]:
            yield Action("Restart", "restart", {})
        case ["restart", name] if not name.startswith("-"):
            yield Action(f"Restart {name}", "restart", {"workload": name})
        case ["rollback"]:
            yield Action("Roll back", "rollback", {})
        case ["back"]:
            yield Action("Go back", "back", {})
        case ["resume"]:
            yield Action("Resume supervision", "pause", {"paused": False})
        case ["up"]:
            yield Action("Launch from the file", "up", {})
        case ["up", name] if not name.startswith("-"):
            yield Action(f"Launch {name} from its file", "up", {"profile": name})
        case ["up", name, "--add"]:
            yield Action(f"Add {name} from its file", "up", {"profile": name, "add": True})


def describe_profiles(home: Home) -> Profiles:
    """List the owner's own profiles first."""
    found = []
    for name, file in profile_files(home).items():
        is_shipped = file.parent == shipped("profiles")
        try:
            profile = load_profile_file(home, file).settings
        except ConfigError as error:
            found.append(ListedProfile(name, "", is_shipped, False, str(error)))
        else:
            only_a_job = bool(profile.job and not profile.workloads)
            found.append(ListedProfile(name, profile.description, is_shipped, only_a_job, None))
    return Profiles(tuple(sorted(found, key=lambda one: one.shipped)))
