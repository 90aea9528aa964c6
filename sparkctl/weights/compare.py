"""From what each node holds of a model: which copies are right, and where they disagree."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparkctl.wire.artifacts import WEIGHTS, Flaw
from sparkctl.wire.weights import File, Holding

UNLIKE_ITS_RECORD = "does not match its recorded hash"


def judged(holdings: Mapping[str, Holding]) -> dict[str, Holding]:
    """Files that miss their recorded hash become flaws."""
    # In one commit a name has one content, so a copy that lost its links is held to another node's record.
    pooled: dict[tuple[str | None, str], str | None] = {
        (holding.commit, file.name): file.recorded
        for holding in holdings.values()
        for file in holding.files
        if holding.commit and len(file.recorded or "") == 64
    }

    def judge(holding: Holding) -> Holding:
        files = [
            replace(f, recorded=f.recorded or pooled.get((holding.commit, f.name))) for f in holding.files
        ]
        good = tuple(file for file in files if file.recorded in (None, *file.digests))
        wrong = (Flaw(f.name, "damaged", UNLIKE_ITS_RECORD) for f in files if f not in good)
        return replace(holding, files=good, flaws=(*holding.flaws, *wrong))

    return {node: judge(holding) for node, holding in holdings.items()}


def same(one: File, other: File) -> bool:
    return bool(set(one.digests) & set(other.digests))


def disagreement(one: Holding, other: Holding) -> str | None:
    """Between two copies that are sound as far as each node can tell."""
    if one.commit and other.commit and one.commit != other.commit:
        return f"revision {one.commit[:12]}, not {other.commit[:12]}"
    theirs = {file.name: file for file in other.files}
    names = [file.name for file in one.files if not same(file, theirs.get(file.name, file))]
    more = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"other content in {names[0]}{more}" if names else None


def clash(one: Holding, other: Holding) -> tuple[str, str] | None:
    """What each has, where copying would mix two models whichever of them is right."""
    if one.commit or not all(holding.files or holding.flaws for holding in (one, other)):
        return None
    if one.is_folder != other.is_folder:
        return ("a folder", "no folder") if one.is_folder else ("no folder", "a folder")
    own, theirs = _weights_unknown_to(other, one), _weights_unknown_to(one, other)
    return (own[0], theirs[0]) if own and theirs else None


def _weights_unknown_to(stranger: Holding, holding: Holding) -> list[str]:
    known = {file.name for file in stranger.files} | {flaw.file for flaw in stranger.flaws}
    return [file.name for file in holding.files if file.name.endswith(WEIGHTS) and file.name not in known]


def doubtful_in(holding: Holding) -> tuple[str, ...]:
    """A folder's record does not follow a fine-tune saved over the weights, which then looks like damage."""
    return () if holding.commit else tuple(f.file for f in holding.flaws if f.detail == UNLIKE_ITS_RECORD)


@dataclass(frozen=True)
class Truth:
    """What every node should have."""

    commit: str | None
    is_folder: bool
    files: dict[str, File]
    lacking: tuple[Flaw, ...]
    """Files of which no node has a good copy."""

    def held_in(self, holding: Holding) -> set[str]:
        files = holding.files if holding.commit == self.commit else ()
        return {file.name for file in files if file.name in self.files and same(file, self.files[file.name])}

    def bad_in(self, holding: Holding) -> tuple[str, ...]:
        if holding.commit != self.commit:
            return ()
        present = {file.name for file in holding.files} | {
            flaw.file for flaw in holding.flaws if flaw.state != "missing"
        }
        return tuple(sorted(present - self.held_in(holding)))


def truth_of(holdings: Mapping[str, Holding]) -> Truth:
    """Of holdings that are judged and do not disagree."""
    present = [holding for holding in holdings.values() if holding.files or holding.flaws]
    files: dict[str, File] = {}
    for file in sorted((file for one in present for file in one.files), key=lambda file: not file.recorded):
        files.setdefault(file.name, file)
    lacking = {flaw.file: flaw for one in present for flaw in one.flaws if flaw.file not in files}
    first = present[0] if present else Holding()
    return Truth(first.commit, first.is_folder, files, tuple(lacking.values()))
