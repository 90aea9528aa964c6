"""ComfyUI. It has no key and no pause, so only stopping it guarantees its memory."""

import json
from collections.abc import Sequence
from typing import ClassVar

from sparkctl.config.workload import Ready, Workload
from sparkctl.engines.base import NOT_HTTP, Engine, RankSetting, is_python
from sparkctl.engines.flags import Flag
from sparkctl.engines.metrics import Load
from sparkctl.engines.names import comfyui as names
from sparkctl.units import GIB


class ComfyUI(Engine):
    name = "comfyui"
    default_program = ("comfyui",)
    default_port = 8188
    forms_group = False
    serves_model = False
    transport = "tcp"
    has_no_key = True
    unloads = True
    host_flags = names.HOST.spellings
    port_flags = names.PORT.spellings
    troubles: ClassVar = {names.CERTIFICATE: NOT_HTTP}
    ready = Ready(http="/system_stats")
    load_path = "/prompt"
    logs_only_work = True

    def program(self, named: Sequence[str], rank: int) -> list[str]:
        return [*named, "main.py"] if is_python(named) else super().program(named, rank)

    def flags(self, member: RankSetting) -> list[Flag]:
        flags = member.address_flags(names.HOST, names.PORT)
        if reserve := member.workload.memory.reserve:
            why = (
                "memory.reserve; ComfyUI uses it to choose which models stay "
                "loaded, but it is not a hard limit"
            )
            flags.append(names.RESERVE.set(f"{reserve / GIB:g}", why))
        return flags

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        return None if names.RESERVE.given(workload.args) is None else f"`args` sets {names.RESERVE.name}"

    def load(self, body: str) -> Load | None:
        try:
            return Load(int(json.loads(body)["exec_info"]["queue_remaining"]))
        except (ValueError, LookupError, TypeError):
            return None
