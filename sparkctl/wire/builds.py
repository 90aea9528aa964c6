"""What `sync` asks of a node to spread a native build."""

from dataclasses import dataclass, field

from sparkctl.wire.request import Request, Unfenced
from sparkctl.wire.weights import File


@dataclass(frozen=True)
class BuildPlace:
    folder: str
    programs: tuple[str, ...]
    """Relative to `folder`."""
    is_whole_folder: bool
    """It is the folder of `build.keep`. Otherwise the build is the programs and the shared libraries beside them."""


@dataclass(frozen=True)
class BuildCopy:
    """What a node has of a build."""

    files: tuple[File, ...] = ()
    links: dict[str, str] = field(default_factory=dict)
    is_as_synced: bool = False
    """A sync put it there, and it has not changed since."""
    is_writable: bool = True
    staging: str = ""
    """The hidden folder in which new files wait until all have arrived."""

    @property
    def contents(self) -> dict[str, str]:
        """By name, each file's hash and each link's target."""
        links = {name: f"-> {target}" for name, target in self.links.items()}
        return {file.name: file.digests[0] for file in self.files} | links


@dataclass(frozen=True)
class ExamineBuild(Unfenced[BuildCopy]):
    place: BuildPlace


@dataclass(frozen=True)
class Installed:
    kept: str | None = None
    """The folder with the files that it replaced."""
    missing_libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class InstallBuild(Request[Installed]):
    """Makes the build equal to `wanted`, from the files that wait in its staging folder."""

    place: BuildPlace
    wanted: BuildCopy
    name: str
