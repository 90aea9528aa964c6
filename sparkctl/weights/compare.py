"""From what each node holds of a model: which copies are right, and where they disagree."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparkctl.wire.artifacts import Flaw
from sparkctl.wire.weights import File, Holding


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
        wrong = (Flaw(f.name, "damaged", "does not match its recorded hash") for f in files if f not in good)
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
