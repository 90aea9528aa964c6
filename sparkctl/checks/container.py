"""What a throw-away container met that had the rank's own image, mounts, user and devices."""

import re
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire.system import Outcome

TOOLKIT = (
    "there, run `sudo apt install nvidia-container-toolkit`, `sudo nvidia-ctk cdi generate "
    "--output=/var/run/cdi/nvidia.yaml` and, while no container serves, `sudo systemctl restart docker`"
)
# Docker's words, and what to do about them.
REFUSALS = (
    (r"(?i)exec format error", "it is for another processor; use an image that is built for linux/arm64"),
    (
        r"unsatisfied condition: cuda",
        "use an image for an older CUDA, or set NVIDIA_DISABLE_REQUIRE: 1 in `env`",
    ),
    (r"version mismatch", "the driver was upgraded while it ran; run `sudo reboot` there"),
    (r"CDI device|could not select device driver|nvidia-container|GPU vendor", TOOLKIT),
    (r"unable to find (user|group)", "correct `docker.user`; a number needs no entry in the image"),
    (r"(?i)mount|volume", "correct `docker.mounts`"),
)


def check_container(survey: CheckInput) -> Iterator[Result]:
    for placed, rank, node, _ in survey.ranks(survey.starting):
        if (outcome := survey.outcome(placed, node, "container")) is None:
            continue
        image = placed.of_rank(rank).build.image
        if outcome.error:
            yield Result(node, "unknown", f"{image} could not be tried: {outcome.error}")
        elif outcome.fault:
            needs_no_gpu = outcome.fault == "gpu" and not placed.engine.serves_model
            yield Result(node, "warn" if needs_no_gpu else "fail", *_explained(outcome, placed, rank))
        else:
            yield Result(node, "ok", f"{image} starts, gets the GPU, and finds what {placed.name} opens")


def _explained(outcome: Outcome, placed: PlacedWorkload, rank: int) -> tuple[str, str]:
    settings, detail = placed.of_rank(rank), outcome.detail
    container = f"a container of {settings.build.image}"
    if outcome.fault == "gpu":
        return f"{container} does not get the GPU: {detail}", TOOLKIT
    if outcome.fault == "program":
        setting = "command" if settings.command and not settings.docker.entrypoint else "docker.entrypoint"
        return f"{container} has no program {detail}", f"set `{setting}` to the program's path in the image"
    if outcome.fault == "missing":
        remedy = "if it is a link, add the folder that it leads to to `docker.mounts`; `ls -l` there shows it"
        return f"{detail} is on the node, but {container} does not find it", remedy
    if outcome.fault == "unreadable":
        who = f"user {settings.docker.user}" if settings.docker.user else "the user"
        remedy = "run `chmod -R a+rX` on the model's folder there, or set `docker.user` to its owner's uid"
        return f"{who} in {container} may not read {detail}", remedy
    remedies = (remedy for pattern, remedy in REFUSALS if re.search(pattern, detail))
    other = "correct `docker.args`; `sparkctl up --dry-run` shows the whole command"
    return f"Docker cannot start {container}: {detail}", next(remedies, other)
