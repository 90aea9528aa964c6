"""Lists and checks profiles without asking any node."""

from collections.abc import Sequence
from pathlib import Path

from sparkctl.config.cluster import MAX_NODES, Cluster, Node
from sparkctl.config.document import Text, read
from sparkctl.config.files import LoadedProfile, load_cluster, load_profile, load_profile_file, profile_files
from sparkctl.config.folders import is_path, twins
from sparkctl.config.suite import load_suite
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.home import Home, shipped
from sparkctl.plan.job import ANY_COMMAND
from sparkctl.plan.release import Release
from sparkctl.plan.resolve import resolve
from sparkctl.plan.warnings import dropped_programs, profile_warnings

OPT_IN = ("gateway", "metrics", "web")


def list_profiles(home: Home) -> list[Document]:
    entries = []
    for name, file in profile_files(home).items():
        entry = {
            "name": name,
            "file": str(file),
            "shipped": is_shipped(file),
            "description": "",
            "error": None,
        }
        try:
            entry["description"] = load_profile_file(home, file).settings.description
        except ConfigError as error:
            entry["error"] = str(error)
        entries.append(entry)
    return entries


def check_files(home: Home, names: Sequence[str]) -> list[Document]:
    results: list[Document] = []
    cluster, others = None, list(names)
    if home.cluster_file.exists():
        others = [name for name in names if Path(name).resolve() != home.cluster_file.resolve()]
        try:
            cluster = load_cluster(home)
            notes = _unread(home.cluster_file)
            if others != list(names) or not names:
                results.append({"file": str(home.cluster_file), "error": None, "notes": notes})
        except ConfigError as error:
            results.append({"file": str(home.cluster_file), "error": str(error), "notes": []})
    if home.suite_file.exists():
        profiles = [name for name in others if Path(name).resolve() != home.suite_file.resolve()]
        results += [_check_suite(home)] if profiles != others or not names else []
        others = profiles
    own = [str(file) for file in profile_files(home).values() if not is_shipped(file)]
    for name in others if names else own or list(profile_files(home)):
        try:
            loaded = load_profile_file(home, Path(name)) if is_path(name) else load_profile(home, name)
            results.append({"file": str(loaded.file), "error": None, "notes": _check(loaded, cluster)})
        except ConfigError as error:
            results.append({"file": name, "error": str(error), "notes": []})
    return results


def _check_suite(home: Home) -> Document:
    try:
        load_suite(home)
    except ConfigError as error:
        return {"file": str(home.suite_file), "error": str(error), "notes": []}
    return {"file": str(home.suite_file), "error": None, "notes": []}


def _unread(cluster_file: Path) -> list[str]:
    empty = [key for key in read(cluster_file) if isinstance(key, Text) and key.left_empty]
    return [
        *(f"{twin.name} in the same folder is not read; remove or rename it" for twin in twins(cluster_file)),
        *(f"`{key}:` is empty, so it is off; `{key}: {{}}` turns it on" for key in empty if key in OPT_IN),
    ]


def _check(loaded: LoadedProfile, cluster: Cluster | None) -> list[str]:
    """Return the notes on a profile. Needing more nodes than this cluster has is a note, and not an error."""
    named, most = _nodes_wanted(loaded)
    names = list(cluster.names if cluster else dict.fromkeys(named))
    notes = (
        [f"it needs {most} nodes, and the cluster has {len(names)}"] if cluster and most > len(names) else []
    )
    roomy = _roomy(names, most)
    return notes + dropped_programs(loaded) + profile_warnings(_placed(loaded, roomy), cluster or roomy)


def place_anywhere(loaded: LoadedProfile, cluster: Cluster) -> Release:
    """Place a profile and its job, on made-up nodes where the cluster lacks those that it wants."""
    named, most = _nodes_wanted(loaded)
    return _placed(loaded, _roomy(list(dict.fromkeys([*cluster.names, *named])), most))


def _nodes_wanted(loaded: LoadedProfile) -> tuple[list[str], int]:
    """Return the nodes that a profile names, and the largest number that it asks for."""
    job = loaded.settings.job
    wanted = [workload.nodes for workload in loaded.settings.workloads.values()]
    wanted += [job.nodes] if job else []
    named = [name for nodes in wanted if isinstance(nodes, tuple) for name in nodes]
    return named, max((nodes for nodes in wanted if isinstance(nodes, int)), default=1)


def _roomy(names: list[str], least: int) -> Cluster:
    names = [*names, *(f"node-{number}" for number in range(len(names) + 1, least + 1))]
    return Cluster(nodes=tuple(Node(name=name) for name in names[:MAX_NODES]))


def _placed(loaded: LoadedProfile, cluster: Cluster) -> Release:
    return resolve(loaded, cluster, command=ANY_COMMAND if loaded.settings.job else ())


def is_shipped(file: Path) -> bool:
    return file.parent == shipped("profiles")
