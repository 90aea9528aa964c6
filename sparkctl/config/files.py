"""Finds and loads the cluster file and the profiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkctl.config import document
from sparkctl.config.cluster import Cluster
from sparkctl.config.document import Items, KeyPath, Mapping, Text
from sparkctl.config.explain import complain, validate
from sparkctl.config.folders import files_in, is_path, named_files, refuse_twins
from sparkctl.config.merge import apply_setting, merge, without_nulls
from sparkctl.config.profile import Profile
from sparkctl.config.short_keys import in_full
from sparkctl.errors import ConfigError, suggest
from sparkctl.home import Home, shipped

MAX_EXTENDED = 64


@dataclass(frozen=True)
class LoadedProfile:
    name: str
    file: Path
    settings: Profile
    tree: Mapping

    def error(self, path: KeyPath, message: str) -> ConfigError:
        return ConfigError(complain(self.tree, path, message))


def load_cluster(home: Home) -> Cluster:
    if not home.cluster_file.exists():
        raise home.no_cluster()
    tree = without_nulls(document.read(home.cluster_file))
    cluster = validate(Cluster, tree)
    if cluster.ssh_config and not Path(cluster.ssh_config).is_file():
        raise ConfigError(complain(tree, ("ssh_config",), f"there is no file {cluster.ssh_config}"))
    if cluster.base and cluster.base not in (files := profile_files(home)):
        message = f'there is no profile "{cluster.base}"; {suggest(cluster.base, files)}'
        raise ConfigError(complain(tree, ("base",), message))
    return cluster


def profile_files(home: Home) -> dict[str, Path]:
    return named_files(home, "profiles")


def load_profile(home: Home, name: str, settings: Sequence[str] = ()) -> LoadedProfile:
    files = profile_files(home)
    if name not in files and is_path(name):
        stem, folder = Path(name).stem, home.config / "profiles"
        raise ConfigError(
            f'give the profile\'s name, such as "{stem}", and not a path; its file must be in {folder}'
        )
    if name not in files:
        raise ConfigError(f'there is no profile "{name}"; {suggest(name, files)}')
    return load_profile_file(home, files[name], settings)


def load_profile_file(home: Home, file: Path, settings: Sequence[str] = ()) -> LoadedProfile:
    tree = merged_tree(home, file)
    declared = list(section) if isinstance(section := tree.get("vars"), Mapping) else []
    for setting in settings:
        tree = apply_setting(tree, in_full(tree, setting))
    profile = validate(Profile, tree)
    loaded = LoadedProfile(file.stem, file, profile, tree)
    used = {name for workload in profile.workloads.values() for name in profile.vars_of(workload)}
    # A job's command is yet to come, and may use any variable.
    for name in () if profile.job else profile.vars.keys() - set(declared) - used:
        raise loaded.error(("vars", name), f"the profile has no such variable; {suggest(name, declared)}")
    return loaded


def merged_tree(home: Home, file: Path, source: str | None = None) -> Mapping:
    """Return a profile's file, laid over those that it extends. `source` takes the place of its text."""
    tree = document.mapping(document.Where(str(file), 1))
    for layer in _Lineage(home).layers(file, (), source):
        tree = merge(tree, layer)
    return tree


class _Lineage:
    def __init__(self, home: Home) -> None:
        self.files = profile_files(home)
        self.read: set[Path] = set()

    def layers(self, file: Path, children: tuple[Path, ...], source: str | None = None) -> list[Mapping]:
        """Return the files to merge, ancestors first. One that two parents share comes once, to undo neither."""
        refuse_twins(file)
        tree = document.read(file) if source is None else document.read_text(source, str(file))
        self.read.add(file)
        extends = tree.pop("extends", None)
        layers = []
        for name in extends if isinstance(extends, Items) else filter(None, [extends]):
            parent = self._parent(name, file, tree)
            if parent in (*children, file):
                chain = " extends ".join(link.stem for link in (*children, file, parent))
                raise ConfigError(f"{getattr(name, 'where', file)}: extends: goes in a circle: {chain}")
            if len(self.read) > MAX_EXTENDED:
                raise ConfigError(f"{file}: extends: more than {MAX_EXTENDED} files are involved")
            if parent not in self.read:
                layers += self.layers(parent, (*children, file))
        if isinstance(extends, Items) and len(extends) > 1 and "description" not in tree:
            # The last parent's description would tell of only its own part.
            combines = f"Combines {' and '.join(map(str, extends))}"
            tree[document.text("description", tree.where)] = document.text(combines, tree.where)
        return [*layers, tree]

    def _parent(self, name: document.Value, child: Path, tree: Mapping) -> Path:
        if not isinstance(name, Text):
            where = tree.where if name is None else name.where
            raise ConfigError(f"{where}: extends: expected a profile's name, or a list of them")
        if name not in self.files:
            raise ConfigError(f'{name.where}: extends: no profile "{name}"; {suggest(name, self.files)}')
        # A file may extend the shipped profile that it shadows.
        if name == child.stem:
            return files_in(shipped("profiles")).get(name, child)
        return self.files[name]
