"""Whether this kernel can register RDMA memory, and whether the next one will have a GPU."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.policy.memory import has_kho
from sparkctl.wire.facts import Facts
from sparkctl.wire.system import System

KHO_OFF = "run `sudo apt install nvidia-spark-grub-kho && sudo reboot` on {node}, or boot kernel 6.17"


def check_kernel(inputs: CheckInput) -> Iterator[Result]:
    for node, facts in inputs.reached():
        memory = facts.memory
        if has_kho(facts):
            message = (
                f"kernel {facts.kernel} cannot register RDMA memory, and no retry or reboot cures it; it also keeps "
                f"about a thirteenth of the memory from the GPU ({_sign_of_kho(facts)})"
            )
            yield Result(
                node.name,
                "fail" if inputs.over_roce(node.name) else "warn",
                message,
                KHO_OFF.format(node=node.name),
            )
        elif memory is None or facts.kernel is None:
            yield Result(node.name, "unknown", "/proc could not be read")
        elif facts.system:
            yield _next_boot(node.name, facts, facts.system)


def _sign_of_kho(facts: Facts) -> str:
    if (memory := facts.memory) and memory.cma_free > memory.cma_total:
        return f"CmaFree is {memory.cma_free // 1024} kB, above CmaTotal of {memory.cma_total // 1024} kB"
    return "kexec handover is on, since the kernel's command line has no `kho=off`"


def _next_boot(node: str, facts: Facts, system: System) -> Result:
    if not system.kernels:
        return Result(
            node, "unknown", f"the kernel is {facts.kernel}, and /boot does not show which kernel comes next"
        )
    # With a default of the owner's own, it may be any of them.
    possible = system.kernels[:1] if system.boots_newest else system.kernels
    for kernel in (kernel for kernel in possible if kernel.version != facts.kernel):
        takes = f"the next boot {'takes' if system.boots_newest else 'may take'} kernel {kernel.version}"
        if kernel.has_driver is None:
            return Result(node, "unknown", f"{takes}, whose modules could not be read")
        if not kernel.has_driver:
            branch = (facts.driver or "580").partition(".")[0]
            package = f"linux-modules-nvidia-{branch}-open-{kernel.version}"
            remedy = f"before any reboot, run `sudo apt install {package}` on {node}"
            return Result(node, "warn", f"{takes}, which has no NVIDIA module", remedy)
    for kernel in (kernel for kernel in possible if kernel.kho_at_next_boot):
        message = (
            f"after the next boot, kernel {kernel.version} may have kexec handover on, which breaks RDMA"
        )
        return Result(
            node,
            "warn",
            message,
            f"before any reboot, run `sudo apt install nvidia-spark-grub-kho` on {node}",
        )
    changes = system.boots_newest and possible[0].version != facts.kernel
    return Result(node, "ok", f"{facts.kernel}" + f"; the next boot takes {possible[0].version}" * changes)
