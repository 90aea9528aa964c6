"""Writes a new home's files, and never over one that is there."""

import os
from collections.abc import Sequence
from pathlib import Path

from sparkctl.config.cluster import LOCAL
from sparkctl.config.files import load_cluster, profile_files
from sparkctl.errors import Refused, SparkctlError
from sparkctl.home import Home
from sparkctl.setup.discovery import DiscoveredNode
from sparkctl.setup.report import gpu_users
from sparkctl.setup.starter_profiles import TEMPLATE, AreCabled, comment, scalar, starter_profiles

MORE_SETTINGS = """\
# A node may also have:
#   clock_cap_mhz: 2200             a deliberate cap, so that it is not taken for a fault
#   hcas: [rocep1s0f0]              by default, every rail that reaches the workload's other nodes

# One address for whichever model is up. Requests wait there while a model restarts.
# gateway:
#   listen: 127.0.0.1:4000          # to serve other machines: 0.0.0.0:4000, and an `api_key_file`
#   aliases: [default]              # model names that always lead to the active model

# Who hears of each failure and recovery. `sparkctl notify` sends a test.
# notify:
#   - ntfys://ntfy.example.org/my-sparks   # any Apprise URL: ntfy, Telegram, Slack, e-mail

# guard: {warn: 8GiB, act: 3GiB}    # available memory at which a node's guard warns, and acts
# kernel_min_free: 4GiB             # vm.min_free_kbytes; by default it is left alone
"""


def cluster_text(found: Sequence[DiscoveredNode], ssh_config: str | None) -> str:
    lines = ["# Written by `sparkctl init`, and yours to edit. `sparkctl profiles check` finds mistakes."]
    lines += [
        "version: 1",
        "",
        "# The first node gets rank 0. `sparkctl init --add HOST` adds one.",
        "nodes:",
    ]
    for one in found:
        node = one.node
        lines += [f"  {comment(f'Was on its GPU: {user}')}" for user in gpu_users(one)]
        lines.append(f"  - name: {scalar(node.name)}")
        meaning = "the daemon runs on this Spark" if node.destination == LOCAL else "whatever `ssh` takes"
        lines.append(f"{f'    ssh: {scalar(node.destination)}':34}  # {meaning}")
    if ssh_config:
        lines += ["", f"{f'ssh_config: {scalar(ssh_config)}':34}  # as `ssh -F`"]
    return "\n".join([*lines, "", MORE_SETTINGS])


def write_first_files(
    home: Home, found: Sequence[DiscoveredNode], ssh_config: str | None, are_cabled: AreCabled
) -> dict[Path, bool]:
    """Write the files that are not there. Return each file, and whether it was written now."""
    if home.cluster_file.exists():
        there = {node.destination for node in load_cluster(home).nodes}
        if there != {one.node.destination for one in found}:
            raise Refused(
                f"{home.cluster_file} lists other nodes, and `init` overwrites nothing; "
                "add nodes to it with `sparkctl init --add HOST`, or start another cluster with --home DIR"
            )
    if ssh_config and Path(ssh_config).parent == home.config:
        ssh_config = f"./{Path(ssh_config).name}"
    texts, existing = {home.cluster_file: cluster_text(found, ssh_config)}, profile_files(home)
    profiles = starter_profiles(found, are_cabled)
    for name, text in profiles.items():
        texts[existing.get(name, home.config / f"profiles/{name}.yaml")] = text
    if list(profiles) == ["hello"] and "my-vllm" not in existing:  # it cannot start, so it is no profile yet
        texts[home.config / "profiles/my-vllm.example"] = TEMPLATE
    return {file: _create(file, text) for file, text in texts.items()}


def _create(file: Path, text: str) -> bool:
    if os.path.lexists(file):
        return False
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except OSError as error:
        remedy = "choose another place with --home"
        raise SparkctlError(f"cannot write {file}: {error.strerror}; {remedy}") from error
    return True
