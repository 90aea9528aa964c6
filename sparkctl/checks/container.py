"""Reports what went wrong in a trial container that had the rank's own image, mounts, user and devices."""

import re
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.engines.logs.common import INSTALL_THE_TOOLKIT
from sparkctl.engines.logs.format import LogFormat
from sparkctl.engines.signatures import for_profile
from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire.system import Outcome

# Docker's words for the mistakes that only a profile can make. The logs' signatures know the others.
REFUSALS = (
    (
        r"unable to find (user|group)",
        "correct `docker.user`; a numeric uid works even if the image has no such user",
    ),
    (r"(?i)mount|volume", "correct `docker.mounts`"),
)


def check_container(inputs: CheckInput) -> Iterator[Result]:
    for placed, rank, node, _ in inputs.ranks(inputs.starting):
        if (outcome := inputs.outcome(placed, node, "container")) is None:
            continue
        image = placed.of_rank(rank).build.image
        if outcome.error:
            yield Result(node, "unknown", f"{image} could not be tried: {outcome.error}")
        elif outcome.fault:
            needs_no_gpu = outcome.fault == "gpu" and not placed.engine.serves_model
            yield Result(node, "warn" if needs_no_gpu else "fail", *_explained(outcome, placed, rank, inputs))
        else:
            yield Result(
                node, "ok", f"{image} starts, gets the GPU, and finds the files that {placed.name} needs"
            )


def _explained(outcome: Outcome, placed: PlacedWorkload, rank: int, inputs: CheckInput) -> tuple[str, str]:
    settings, detail = placed.of_rank(rank), outcome.detail
    container = f"a container of {settings.build.image}"
    if outcome.fault == "gpu":
        return f"{container} does not get the GPU: {detail}", INSTALL_THE_TOOLKIT
    if outcome.fault == "program":
        setting = "command" if settings.command and not settings.docker.entrypoint else "docker.entrypoint"
        return f"{container} has no program {detail}", f"set `{setting}` to the program's path in the image"
    if outcome.fault == "missing":
        remedy = (
            f"run `ls -l` in the model's folder on {placed.node_names[rank]}; if that file is a "
            "link, add the folder that it leads to to `docker.mounts`"
        )
        return f"{detail} is on the node, but {container} does not find it", remedy
    if outcome.fault == "unreadable":
        who = f"user {settings.docker.user}" if settings.docker.user else "the user"
        remedy = (
            "run `chmod -R a+rX` on the model's folder on "
            f"{placed.node_names[rank]}, or set `docker.user` to its owner's uid"
        )
        return f"{who} in {container} may not read {detail}", remedy
    if known := LogFormat().signature_of(detail):
        advice = for_profile(known.advice, inputs.profile or "PROFILE")
        return f"Docker cannot start {container}: {detail}", advice
    remedies = (remedy for pattern, remedy in REFUSALS if re.search(pattern, detail))
    other = f"correct `docker.args`; {inputs.command('up', '--dry-run')} shows the whole command"
    return f"Docker cannot start {container}: {detail}", next(remedies, other)
