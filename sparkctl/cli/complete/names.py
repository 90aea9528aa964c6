"""The names that Tab offers. Each kind imports only what it needs, since someone waits for a keystroke."""

import contextlib
from collections.abc import Iterable, Iterator

from sparkctl.config.destination import with_name
from sparkctl.config.folders import files_in, named_files
from sparkctl.errors import ConfigError
from sparkctl.home import Home


def profiles(home: Home) -> Iterable[str]:
    return named_files(home, "profiles")


def playbooks(home: Home) -> Iterable[str]:
    return named_files(home, "playbooks")


def workloads(home: Home) -> Iterable[str]:
    """Return the wanted release's workloads. Before there is one, return those in the owner's files."""
    from sparkctl.cli.complete import stored_names

    return stored_names.wanted_workloads(home.database) or sorted(_written_workloads(home))


def _written_workloads(home: Home) -> Iterator[str]:
    from sparkctl.config import document

    for file in files_in(home.config / "profiles").values():
        with contextlib.suppress(ConfigError):
            if isinstance(section := document.read(file).get("workloads"), dict):
                yield from section


def releases(home: Home) -> Iterable[str]:
    from sparkctl.cli.complete import stored_names

    return stored_names.release_numbers(home.database)


def nodes(home: Home) -> Iterable[str]:
    from sparkctl.config import document

    listed = document.read(home.cluster_file).get("nodes")
    entries = map(with_name, listed if isinstance(listed, list) else ())
    return [str(entry["name"]) for entry in entries if isinstance(entry, dict) and entry.get("name")]


def checks(_: Home) -> Iterable[str]:
    from sparkctl.checks import CHECKS, NEVER_SKIPPED

    return [name for name in CHECKS if name not in NEVER_SKIPPED]


def faults(_: Home) -> Iterable[str]:
    from sparkctl.sim.standins.faults import FAULTS

    return FAULTS


def event_kinds(_: Home) -> Iterable[str]:
    from sparkctl.event_kinds import EventKind

    return [kind.value for kind in EventKind]
