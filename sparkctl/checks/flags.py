"""Whether the build knows every flag that its rank will be given. A plugin may add more, so it only warns."""

import difflib
import re
from collections.abc import Iterator, Sequence

from sparkctl.checks.input import CheckInput, Result
from sparkctl.engines.flags import find
from sparkctl.plan.trials import argvs_of
from sparkctl.wire.system import Outcome


def check_flags(inputs: CheckInput) -> Iterator[Result]:
    for group in inputs.starting:
        placed = group.workload
        outcomes = {rank: inputs.outcome(placed, node, "flags") for rank, node in group.places}
        answered = any(outcome and outcome.flags for outcome in outcomes.values())
        argvs = argvs_of(group, inputs.facts, pinned=inputs.is_pinned(group.workload)) if answered else {}
        for rank, node in group.places:
            outcome, settings = outcomes[rank], placed.of_rank(rank)
            build = settings.build.image or settings.build.binary or placed.engine.name
            if outcome and outcome.error:
                yield Result(node, "unknown", f"{build} did not say which flags it knows: {outcome.error}")
            elif outcome and outcome.flags and rank in argvs:
                for flag in unknown_flags(argvs[rank], outcome):
                    is_derived = find(settings.args, flag.replace("_", "-")) is None
                    message = f"{build} does not list the flag {flag}, and may refuse to start {placed.name}"
                    yield Result(node, "warn", message, _remedy(flag, outcome, is_derived=is_derived))
                yield Result(node, "ok", f"{build} knows every flag of {placed.name}")


def unknown_flags(argv: Sequence[str], known: Outcome) -> list[str]:
    """Looks only at long flags. vLLM takes `--a.b` for a key of `--a`, and `--no-a` for any switch."""
    given = (match[0] for word in argv if (match := re.match(r"--[a-zA-Z][\w-]*(?=$|[=.])", word)))

    def is_known(flag: str) -> bool:
        if flag in known.flags or flag.replace("--no-", "--", 1) in known.flags:
            return True
        return known.abbreviates and any(other.startswith(flag) for other in known.flags)

    return [flag for flag in dict.fromkeys(given) if not is_known(flag.replace("_", "-"))]


def _remedy(flag: str, known: Outcome, *, is_derived: bool) -> str:
    if is_derived:
        return "sparkctl adds that flag itself, so use a newer build, or write the whole `command` yourself"
    close = difflib.get_close_matches(flag, known.flags, n=1, cutoff=0.8)
    return f"did you mean {close[0]}?" if close else "take the flag out of `args`, or use a build that has it"
