"""What is allowed, and probably not meant. An owner hears of it before anything is stopped."""

import re
import unicodedata
from collections.abc import Iterator

from sparkctl.config.cluster import Cluster
from sparkctl.config.profile import templates
from sparkctl.config.typography import CURLY_QUOTES, SPACES
from sparkctl.engines.names import flare
from sparkctl.plan.needs import is_path
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.text import INVISIBLE
from sparkctl.units import GIB, exact_size, exact_time, show_size


def profile_warnings(release: Release, cluster: Cluster) -> list[str]:
    found: list[str] = []
    for placed in release.everything:
        own = (*_settings(placed), *_flags(placed), *_pasted(placed), *_guard(placed, release, cluster))
        found += (f"{placed.name}: {warning}" for warning in own)
    return list(dict.fromkeys(found))


def _settings(placed: PlacedWorkload) -> Iterator[str]:
    settings = placed.settings
    for name, size in settings.memory:
        if size and size < GIB // 4:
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
        yield "without --offline, Flare may move to a newer core at any start, and no rollback can undo that"
    # It is not derived, because a build from before this flag would refuse it.
    if size > 1 and not settings.command and flare.TENSOR.given(settings.args) is None:
        yield f"Flare may pick that model's core for one GPU; add `{flare.TENSOR.name} {size}` to `args`"


def _pasted(placed: PlacedWorkload) -> Iterator[str]:
    """Text is passed as it is, even where it looks like something else."""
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
        guards = filter(None, (release.guard, node.guard, cluster.guard))
        act = next((guard.act for guard in guards if guard.act is not None), 0)
        if left is not None and act >= left:
            yield f"it leaves {show_size(left)}, and the guard stops it below {show_size(act)}"
