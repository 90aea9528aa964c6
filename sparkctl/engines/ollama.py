"""Ollama. It loads a model at the first request, so an idle one can take memory at any time."""

import json

from sparkctl.config.workload import Ready, Workload
from sparkctl.engines.base import Engine, Seat
from sparkctl.engines.flags import Variable
from sparkctl.engines.metrics import Load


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

    def verb(self) -> list[str]:
        return ["serve"]

    def env(self, seat: Seat) -> list[Variable]:
        host = f"[{seat.host}]" if ":" in seat.host else seat.host
        env = [Variable("OLLAMA_HOST", f"{host}:{seat.port}", f"{seat.why_this_host}, and port")]
        if reserve := seat.workload.memory.reserve:
            env.append(Variable("OLLAMA_GPU_OVERHEAD", str(reserve), "memory.reserve, in bytes"))
        return env

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        return "`env` sets OLLAMA_GPU_OVERHEAD" if "OLLAMA_GPU_OVERHEAD" in workload.env else None

    def load(self, body: str) -> Load | None:
        """It counts no requests, but keeps a model loaded for a while after the last one."""
        try:
            return Load(None, in_use=bool(json.loads(body)["models"]))
        except (ValueError, LookupError, TypeError):
            return None
