"""Whether the parallel sizes in `args` come to one GPU on each of a group's nodes."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result


def check_parallel(inputs: CheckInput) -> Iterator[Result]:
    for group in inputs.starting:
        placed = group.workload
        if problem := placed.engine.cannot_split(placed.of_rank(0), len(group.ranks)):
            remedy = (
                "take the tensor-parallel size out of `args`, and choose the other "
                "sizes so that they divide the number of `nodes`"
            )
            yield Result(group.nodes[0], "fail", f"{placed.name} cannot start: {problem}", remedy)
