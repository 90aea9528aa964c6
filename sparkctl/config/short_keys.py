"""The short keys of `--set` and `--vary`, such as `memory.reserve` and `qwen.memory.reserve`."""

from sparkctl.config.document import Mapping
from sparkctl.config.profile import JOB, Profile
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError


def in_full(tree: Mapping, setting: str) -> str:
    """Give a setting its whole path. A key that fits nothing is left for the profile's own check to explain."""
    key = setting.partition("=")[0].strip()
    first = key.partition(".")[0]
    names = list(section) if isinstance(section := tree.get("workloads"), Mapping) else []
    if first in Profile.model_fields:
        return setting
    if first in names and first != key:
        return f"workloads.{setting.lstrip()}"
    if first not in {field.alias or name for name, field in Workload.model_fields.items()}:
        return setting
    if names[1:]:
        choices = " or ".join(f"{name}.{key}" for name in names)
        raise ConfigError(f"--set {key}: the profile has several workloads, so write {choices}")
    if names:
        return f"workloads.{names[0]}.{setting.lstrip()}"
    return f"{JOB}.{setting.lstrip()}" if JOB in tree else setting
