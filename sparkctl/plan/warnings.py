"""Warns of settings that are allowed but probably not meant, before anything is stopped."""

import re
import unicodedata
from collections.abc import Iterator
from typing import cast

from sparkctl.config.arguments import pasted_program
from sparkctl.config.cluster import Cluster
from sparkctl.config.document import Text
from sparkctl.config.editing import as_yaml
from sparkctl.config.files import LoadedProfile
from sparkctl.config.profile import templates
from sparkctl.config.typography import CURLY_QUOTES, SPACES
from sparkctl.engines.names import flare
from sparkctl.plan.needs import is_path
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.text import INVISIBLE
from sparkctl.units import MIB, exact_size, exact_time, show_size

# A node has no more GiB than this has MiB, so a larger figure is no slip of the unit.
SURELY_MEANT = 128 * MIB


def profile_warnings(release: Release, cluster: Cluster) -> list[str]:
    found: list[str] = []
    for placed in release.everything:
        own = (*_settings(placed), *_flags(placed), *_pasted(placed), *_guard(placed, release, cluster))
        found += (f"{placed.name}: {warning}" for warning in own)
    return list(dict.fromkeys(found))


def dropped_programs(loaded: LoadedProfile) -> list[str]:
    """Warn of each path that is dropped from a pasted command line, if nothing else names the program."""
    found, written = [], cast(dict[str, dict[str, object]], loaded.tree.get("workloads", {}))
    for name, workload in loaded.settings.workloads.items():
        program, head = pasted_program(written[name].get("args")), workload.for_rank(0)
        if program and "/" in program and not (head.command or head.build.binary or head.build.image):
            found.append(
                f"{name}: `args` starts with {program}, which is dropped, so the engine on the node's PATH runs; "
                f"to run that one, set `build: {{binary: {as_yaml(Text(program))}}}`"
            )
    return found


def _settings(placed: PlacedWorkload) -> Iterator[str]:
    settings = placed.settings
    for name, size in settings.memory:
        if size and size < SURELY_MEANT:
            yield f"memory.{name} is only {exact_size(size)}; is the unit right?"
    if settings.timeouts.start < 1:
        yield f"timeouts.start is only {exact_time(settings.timeouts.start)}; is the unit right?"
    for word in settings.args if placed.engine.default_program else ():
        if isinstance(word, str) and re.fullmatch(r"--?[a-z][\w-]* +\S+", word):
            yield f'"{word}" in `args` is passed as one word; is a comma missing?'
        if isinstance(word, dict) and (flags := [key for key in word if key.startswith("--")]):
            yield f'"{flags[0]}:" in `args` is sent as JSON; write the flag and its value as two items'


def _flags(placed: PlacedWorkload) -> Iterator[str]:
    settings, size = placed.of_rank(0), len(placed.groups[0].ranks)
    yield from placed.engine.warnings(settings, size)
    if placed.engine.name != "flare" or not settings.model or is_path(settings.model):
        return
    if flare.OFFLINE.given(settings.args) is None:
        yield (
            "without --offline, Flare may move to a newer core at any start, and no "
            "rollback can undo that; add `--offline` to `args`"
        )
    # It is not derived, because a build from before this flag would refuse it.
    if size > 1 and not settings.command and flare.TENSOR.given(settings.args) is None:
        yield f"Flare may pick that model's core for one GPU; add `{flare.TENSOR.name} {size}` to `args`"


def _pasted(placed: PlacedWorkload) -> Iterator[str]:
    """Warn of characters that came with pasted text, since the text is passed on as it is."""
    for path, template in templates(placed.settings):
        if not isinstance(template, str):
            continue
        setting = ".".join(step for step in path if isinstance(step, str))
        if unseen := re.search(f"[{SPACES}{INVISIBLE}]", template):
            name = unicodedata.name(unseen[0]).lower()
            yield f"`{setting}` holds a {name} (U+{ord(unseen[0]):04X}), which is passed on; was it pasted?"
        if re.match(rf"\s*[\[{{]\s*[{CURLY_QUOTES}]", template):
            yield f"`{setting}` holds JSON with curly quotes, which are passed on; was it pasted?"


def _guard(placed: PlacedWorkload, release: Release, cluster: Cluster) -> Iterator[str]:
    left = placed.engine.leaves(placed.settings)
    for node in placed.nodes:
        guards = list(filter(None, (release.guard, node.guard, cluster.guard)))
        only_watches = next((guard.watch for guard in guards if guard.watch is not None), False)
        act = next((guard.act for guard in guards if guard.act is not None), 0)
        if left is not None and act >= left and not only_watches:
            yield (
                f"it leaves {show_size(left)}, and the memory guard stops it below {show_size(act)}; "
                "raise `memory.reserve`, or lower `guard.act`"
            )
