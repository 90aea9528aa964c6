"""A group's name: the workload's own, or `comfy@spark-b` for one of its independent copies."""


def name_of_copy(workload: str, node: str) -> str:
    return f"{workload}@{node}"


def workload_and_node(group: str) -> tuple[str, str | None]:
    """Split a group's name. The node is None unless the group is a copy."""
    workload, _, node = group.partition("@")
    return workload, node or None


def workload_of(group: str) -> str:
    return workload_and_node(group)[0]
