"""Facts in, findings out. A check changes nothing, and one that could not run says `unknown`."""

from collections.abc import Callable, Collection, Iterable

from sparkctl.checks import builds, driver, gpu, memory, model, neighbours, nodes, port, roce
from sparkctl.checks.survey import Finding, Result, Survey

CHECKS: dict[str, Callable[[Survey], Iterable[Result]]] = {
    "ssh": nodes.check_ssh,
    "controller": nodes.check_controller,
    "gpu": gpu.check_gpu,
    "gpu-clock": gpu.check_clock,
    "driver": driver.check_driver,
    "driver-match": driver.check_match,
    "roce": roce.check_roce,
    "memory": memory.check_memory,
    "external": neighbours.check_external,
    "exclusive": neighbours.check_exclusive,
    "port": port.check_port,
    "binary": builds.check_binary,
    "image": builds.check_image,
    "model": model.check_model,
    "fallback": builds.check_fallback,
}
# Nothing can be launched on a node that is out of reach, or that obeys someone else.
NEVER_SKIPPED = ("ssh", "controller")


def run_checks(survey: Survey, skip: Collection[str] = ()) -> list[Finding]:
    found = (
        Finding(name, *result)
        for name, check in CHECKS.items()
        if name not in skip
        for result in check(survey)
    )
    return list(dict.fromkeys(found))
