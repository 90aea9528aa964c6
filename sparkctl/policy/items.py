"""A job's work, cut into the pieces that run one at a time on a node."""

from collections.abc import Sequence

from sparkctl.api.requests import MAX_ITEMS, too_many_items
from sparkctl.config import placeholders
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.store.records import JobItem

TO_STOP, TO_PREPARE = 2.0, 4.0
# After a night of other work, nothing of a model is in any cache.
SLOWER_START = 1.25


def split_job(job: Workload, nodes: Sequence[str], lines: Sequence[str] | None) -> list[JobItem]:
    used = set(placeholders.names_in([job.command, job.env]))
    per_item, sharded = bool(used & {"item", "item_number"}), "shard_file" in used
    if lines is None:
        if per_item or sharded:
            raise ConfigError("${item} and ${shard_file} need lines to work on; give them with --each FILE")
        return [JobItem(number, "", node) for number, node in enumerate(nodes, 1)]
    if (per_item and sharded) or (not (sharded or names_its_item(job)) and _has_lost_a_word(job)):
        raise ConfigError(
            "with --each, the command takes either '${item}' (once for each line) or '${shard_file}' "
            "(once on each node); write it in single quotes, so that your own shell leaves it alone"
        )
    if not sharded:
        if len(lines) > MAX_ITEMS:
            raise ConfigError(too_many_items(len(lines)))
        return [JobItem(number, line) for number, line in enumerate(lines, 1)]
    shares = ((node, lines[first :: len(nodes)]) for first, node in enumerate(nodes))
    return [
        JobItem(number, "\n".join(share), node) for number, (node, share) in enumerate(shares, 1) if share
    ]


def names_its_item(job: Workload) -> bool:
    used = set(placeholders.names_in([job.command, job.env]))
    return bool(used & {"item", "item_number"}) or "SPARKCTL_ITEM" in str(job.command)


def _has_lost_a_word(job: Workload) -> bool:
    """Look for what the owner's shell leaves of a `${item}` that was not in single quotes."""
    words = [str(word) for word in job.command] if isinstance(job.command, tuple) else []
    return any(word == "" or word.endswith(("=", " ")) or '""' in word for word in words)


def time_to_come_back(start_seconds: float | None) -> float:
    """Return the time that a job leaves before its deadline, given the start of what it has displaced."""
    return TO_STOP if start_seconds is None else TO_STOP + TO_PREPARE + SLOWER_START * start_seconds
