"""Ollama. It loads a model at the first request, so an idle one can take memory at any time."""

from pathlib import PurePosixPath

from sparkctl.config.workload import Ready, Workload
from sparkctl.engines.base import Engine, RankSetting
from sparkctl.engines.flags import Variable
from sparkctl.engines.metrics import Load
from sparkctl.engines.ollama_api import models_in

# The volume that Ollama's own instructions for Docker use, so models that were pulled that way are found.
VOLUME, IN_CONTAINER = "ollama", PurePosixPath("/root/.ollama")


class Ollama(Engine):
    name = "ollama"
    default_program = ("ollama",)
    default_port = 11434
    forms_group = False
    serves_model = False
    reads_hub_cache = False
    transport = "tcp"
    has_no_key = True
    unloads = True
    address_variable = "OLLAMA_HOST"
    ready = Ready(http="/api/version")
    load_path = "/api/ps"
    own_models = ".ollama/models"
    system_models = "/usr/share/ollama/.ollama/models"

    def verb(self) -> list[str]:
        return ["serve"]

    def env(self, member: RankSetting) -> list[Variable]:
        host = f"[{member.host}]" if ":" in member.host else member.host
        env = [Variable("OLLAMA_HOST", f"{host}:{member.port}", f"{member.why_this_host}, and port")]
        if reserve := member.workload.memory.reserve:
            env.append(Variable("OLLAMA_GPU_OVERHEAD", str(reserve), "memory.reserve, in bytes"))
        if member.installed_models and "OLLAMA_MODELS" not in member.workload.env:
            env += [
                Variable("OLLAMA_MODELS", member.installed_models, "the login has no models of its own"),
                Variable("OLLAMA_NOPRUNE", "1", "that folder belongs to the installed service"),
            ]
        return env

    def volumes(self, workload: Workload) -> list[str]:
        docker = workload.docker
        targets = [PurePosixPath(mount.split(":")[:2][-1]) for mount in docker.mounts]
        is_mounted = any(
            IN_CONTAINER.is_relative_to(one) or one.is_relative_to(IN_CONTAINER) for one in targets
        )
        is_owners = is_mounted or any(str(IN_CONTAINER) in word for word in docker.args)
        if is_owners or docker.user or "OLLAMA_MODELS" in workload.env:
            return []
        return [f"{VOLUME}:{IN_CONTAINER}"]

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        return "`env` sets OLLAMA_GPU_OVERHEAD" if "OLLAMA_GPU_OVERHEAD" in workload.env else None

    def load(self, body: str) -> Load | None:
        """It counts no requests, but keeps a model loaded for a while after the last one."""
        loaded = models_in(body)
        return None if loaded is None else Load(None, in_use=bool(loaded))
