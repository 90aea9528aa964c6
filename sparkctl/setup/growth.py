"""`init --add`: appends nodes to cluster.yaml, and leaves every other character as it is."""

from collections.abc import Sequence

import yaml

from sparkctl.config import document
from sparkctl.config.cluster import Cluster, Node
from sparkctl.config.editing import end_of
from sparkctl.config.explain import validate
from sparkctl.config.files import load_cluster
from sparkctl.config.keeping import Edit, make_edit
from sparkctl.config.merge import without_nulls
from sparkctl.config.reader import Misread, Reader
from sparkctl.errors import ConfigError, Refused
from sparkctl.home import Home
from sparkctl.setup.starter_profiles import scalar
from sparkctl.text import decode_text


def add_nodes(home: Home, new: Sequence[Node]) -> None:
    """Save the grown file, beside a copy of the old one."""
    file, before = home.cluster_file, load_cluster(home)
    try:
        text = with_nodes(decode_text(file.read_bytes(), str(file)), new)
        after = validate(Cluster, without_nulls(document.read_text(text, str(file))))
        is_right = after == before.model_copy(update={"nodes": (*before.nodes, *new)})
    except (yaml.YAMLError, Misread, ConfigError, ValueError):
        is_right = False
    if not is_right:
        raise Refused(
            f"cannot edit {file} without changing more than its nodes; "
            f"add these under `nodes:` yourself: {', '.join(map(_inline, new))}"
        )
    make_edit(Edit(file, text, ""))


def with_nodes(source: str, new: Sequence[Node]) -> str:
    source = source if source.endswith("\n") else f"{source}\n"
    top = next(Reader(source).documents())
    [nodes] = [value for key, value in top.value if key.value == "nodes"]
    if not isinstance(nodes, yaml.SequenceNode):
        raise ValueError("`nodes` is not a list")
    at = end_of(nodes.value[-1])
    if nodes.flow_style:
        return source[:at] + "".join(f", {_inline(node)}" for node in new) + source[at:]
    # The new entries take the indentation of the last one, and go below the comments that are part of it.
    dash = source.rindex("-", 0, nodes.value[-1].start_mark.index)
    indent = source[source.rfind("\n", 0, dash) + 1 : dash]
    at = source.index("\n", at - 1) + 1
    while (rest := source[at:]).startswith(f"{indent} ") and rest.lstrip(" ").startswith("#"):
        at = source.index("\n", at) + 1
    entries = (
        f"{indent}- name: {scalar(node.name)}\n{indent}  ssh: {scalar(node.destination)}\n" for node in new
    )
    return source[:at] + "".join(entries) + source[at:]


def _inline(node: Node) -> str:
    return f"{{name: {scalar(node.name)}, ssh: {scalar(node.destination)}}}"
