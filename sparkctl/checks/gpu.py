"""Whether the GPU answers, and at what clock."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.policy.gpu_clock import judge_clock

# The driver of some units reports the second.
SPARK_GPUS = ("NVIDIA GB10", "NVIDIA JMJWOA-Generic-GPU")


def check_gpu(inputs: CheckInput) -> Iterator[Result]:
    for node, facts in inputs.reached():
        gpu = facts.gpu
        if gpu.hung:
            remedy = (
                "nvidia-smi hangs when memory has run out; stop the program that holds "
                f"the memory, or run `sudo reboot` on {node.name}"
            )
            yield Result(node.name, "fail", gpu.error or "", remedy)
        elif gpu.error:
            upgraded = "version mismatch" in gpu.error
            reboot = f"the driver was upgraded while it was loaded; run `sudo reboot` on {node.name}"
            remedy = (
                reboot
                if upgraded
                else f"run `nvidia-smi` on {node.name}, and `sparkctl preflight --only kernel-log` here"
            )
            yield Result(node.name, "fail", gpu.error, remedy)
        elif gpu.name not in SPARK_GPUS:
            yield Result(
                node.name, "warn", f"{gpu.name} is not a GB10, so sparkctl may misjudge its memory and clocks"
            )
        else:
            yield Result(node.name, "ok", gpu.name)


def check_clock(inputs: CheckInput) -> Iterator[Result]:
    for node, facts in inputs.reached():
        verdict = judge_clock(facts.gpu.samples, node.clock_cap_mhz, node.name)
        if facts.gpu.not_woken:
            verdict = verdict._replace(
                message=f"{verdict.message}; no CUDA context was opened: {facts.gpu.not_woken}"
            )
        yield Result(node.name, *verdict)
