"""Any program. As a group it gets NCCL's environment, and placeholders give it the rest."""

from sparkctl.engines.base import Engine, RankSetting
from sparkctl.engines.flags import Variable
from sparkctl.engines.nccl import nccl_env


class Command(Engine):
    name = "command"
    forms_group = False
    serves_model = False
    transport = "tcp"
    load_path = None

    def env(self, member: RankSetting) -> list[Variable]:
        return nccl_env(member)
