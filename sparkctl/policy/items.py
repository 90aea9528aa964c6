"""A job's work, cut into the pieces that run one at a time on a node."""

from collections.abc import Sequence

from sparkctl.config import placeholders
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.store.records import JobItem


def split_job(job: Workload, nodes: Sequence[str], lines: Sequence[str] | None) -> list[JobItem]:
    used = set(placeholders.names_in([job.command, job.env]))
    per_item, sharded = bool(used & {"item", "item_number"}), "shard_file" in used
    if lines is None:
        if per_item or sharded:
            raise ConfigError("${item} and ${shard_file} need lines to work on; give them with --each FILE")
        return [JobItem(number, "", node) for number, node in enumerate(nodes, 1)]
    if per_item == sharded:
        raise ConfigError(
            "with --each, the command takes either '${item}' (once for each line) or '${shard_file}' "
            "(once on each node); write it in single quotes, so that your own shell leaves it alone"
        )
    if per_item:
        return [JobItem(number, line) for number, line in enumerate(lines, 1)]
    shares = ((node, lines[first :: len(nodes)]) for first, node in enumerate(nodes))
    return [
        JobItem(number, "\n".join(share), node) for number, (node, share) in enumerate(shares, 1) if share
    ]
