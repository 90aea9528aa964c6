"""Whether Docker can run a container on the GPU."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.wire.system import Docker


def check_docker(inputs: CheckInput) -> Iterator[Result]:
    for node, _, system in inputs.inspected():
        if (docker := system.docker) is None:
            continue
        needed_by = [placed.name for placed, rank in inputs.on(node) if placed.of_rank(rank).build.image]
        cost = f"{', '.join(needed_by)} cannot run" if needed_by else "no image can run"
        if docker.error:
            yield Result(
                node, "fail" if needed_by else "warn", f"{cost}: {docker.error}", _remedy(node, docker)
            )
        elif not docker.has_toolkit:
            message = (
                "the NVIDIA Container Toolkit is not on the PATH, and a container gets no GPU without it"
            )
            yield Result(node, "warn", message, f"run `sudo apt install nvidia-container-toolkit` on {node}")
        else:
            yield Result(node, "ok", f"Docker {docker.version or 'answers'}")


def _remedy(node: str, docker: Docker) -> str:
    if not docker.installed:
        return f"run `sudo apt install docker-ce nvidia-container-toolkit` on {node}"
    if "permission denied" in (docker.error or "").lower():
        if docker.needs_new_login:
            return (
                "you joined the group `docker` after this login began; run "
                f"`sparkctl daemon stop` here, or reboot {node}"
            )
        return (
            f"run `sudo usermod -aG docker $USER` on {node}, then `sparkctl daemon stop` here for a new login"
        )
    return f"run `sudo systemctl restart docker` on {node}"
