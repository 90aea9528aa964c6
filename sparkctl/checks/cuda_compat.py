"""Whether a rank will load the driver's own libcuda, and whether its image wants a newer one."""

import operator
import re
from collections.abc import Iterator, Mapping

from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.libraries import library_path
from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire.system import System

# The newest CUDA that each branch of the driver knows.
CUDA_OF_BRANCH = {570: "12.8", 575: "12.9", 580: "13.0", 590: "13.1", 595: "13.2", 610: "13.3", 615: "13.4"}
COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "=": operator.eq}


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]{1,9}", version))


def check_cuda_compat(inputs: CheckInput) -> Iterator[Result]:
    for node, facts, system in inputs.inspected():
        if (driver := facts.module_version or facts.driver) is None:
            yield Result(node, "unknown", "the driver's version could not be read")
            continue
        ranks = inputs.on(node)
        results = [_rank(placed, rank, system, driver, inputs) for placed, rank in ranks]
        if not ranks:
            results = [_shadowed(node, "every program", list(system.linker_folders), system, driver, "warn")]
        yield from list(filter(None, results)) or [
            Result(node, "ok", f"no other libcuda hides the one of driver {driver}")
        ]


def _rank(
    placed: PlacedWorkload, rank: int, system: System, driver: str, inputs: CheckInput
) -> Result | None:
    node = placed.node_names[rank]
    folders = library_path(placed, rank, inputs.facts[node].login)
    if not (image := placed.of_rank(rank).build.image):
        return _shadowed(
            node, placed.name, [*folders.values(), *system.linker_folders], system, driver, "fail"
        )
    env = inputs.build(placed, rank).variables
    inside = [folder for folder, on_host in folders.items() if not on_host and "compat" in folder]
    brought = env.get("CUDA_DRIVER_VERSION", "")
    if inside and numbers(brought) and numbers(brought) < numbers(driver):
        message = f"{placed.name} may load libcuda {brought} from {inside[0]} in {image}, and the driver is {driver}"
        return Result(node, "warn", message, f"take {inside[0]} out of LD_LIBRARY_PATH in `env`")
    mounted = _shadowed(node, placed.name, list(folders.values()), system, driver, "fail")
    return mounted or _wants_newer(node, image, env | placed.known_env(rank), driver)


def _shadowed(
    node: str, who: str, folders: list[str], system: System, driver: str, level: str
) -> Result | None:
    folder = next((folder for folder in folders if folder in system.other_libraries), None)
    if folder is None or numbers(version := system.other_libraries[folder]) == numbers(driver):
        return None
    if numbers(version) > numbers(driver):
        return Result(node, "ok", f"forward compatibility: libcuda {version} over driver {driver}")
    remedy = f"take {folder} out of LD_LIBRARY_PATH in `env`"
    if folder in system.linker_folders:
        remedy = (
            f"take {folder} out of the files in /etc/ld.so.conf.d on {node}, then run `sudo ldconfig` there"
        )
    return Result(
        node, level, f"{who} would load libcuda {version} from {folder}, and the driver is {driver}", remedy
    )


def _wants_newer(node: str, image: str, env: Mapping[str, str], driver: str) -> Result | None:
    branch = numbers(driver)[0]
    cuda = CUDA_OF_BRANCH.get(branch)
    wanted = re.search(r"\bcuda>=([0-9.]+)", requirement := env.get("NVIDIA_REQUIRE_CUDA", ""))
    if not wanted or not cuda or numbers(wanted[1])[:2] <= numbers(cuda):
        return None
    # Alternatives are set apart by spaces, and each one's terms by commas.
    message = f"{image} wants CUDA {wanted[1]}, and driver {driver} has {cuda}"
    if any(_allows(alternative, branch) for alternative in requirement.split()):
        return Result(node, "ok", f"{message}, which the image allows")
    if env.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "true"):
        return Result(node, "ok", f"{message}, and NVIDIA_DISABLE_REQUIRE waives that")
    remedy = f"use an image for CUDA {cuda}, or try it with NVIDIA_DISABLE_REQUIRE: 1 in `env`"
    return Result(node, "warn", f"{message}: Docker may refuse it", remedy)


def _allows(alternative: str, branch: int) -> bool:
    terms = re.findall(r"\bdriver(>=|<=|>|<|=)([0-9]{1,9})", alternative)
    return bool(terms) and all(COMPARISONS[sign](branch, int(limit)) for sign, limit in terms)
