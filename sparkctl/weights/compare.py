"""From what each node holds of a model: which copies are right, and where they disagree."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparkctl.wire.artifacts import WEIGHTS, Flaw
from sparkctl.wire.weights import File, ModelCopy

HASH_MISMATCH = "does not match its recorded hash"


def check_hashes(copies: Mapping[str, ModelCopy]) -> dict[str, ModelCopy]:
    """Turn the files that do not match their recorded hash into flaws."""
    # In one commit a name has one content, so a copy that lost its links is held to another node's record.
    pooled: dict[tuple[str | None, str], str | None] = {
        (copy.commit, file.name): file.recorded
        for copy in copies.values()
        for file in copy.files
        if copy.commit and len(file.recorded or "") == 64
    }

    def judge(copy: ModelCopy) -> ModelCopy:
        files = [replace(f, recorded=f.recorded or pooled.get((copy.commit, f.name))) for f in copy.files]
        good = tuple(file for file in files if file.recorded in (None, *file.digests))
        wrong = (Flaw(f.name, "damaged", HASH_MISMATCH) for f in files if f not in good)
        return replace(copy, files=good, flaws=(*copy.flaws, *wrong))

    return {node: judge(copy) for node, copy in copies.items()}


def same(one: File, other: File) -> bool:
    return bool(set(one.digests) & set(other.digests))


def disagreement(one: ModelCopy, other: ModelCopy) -> str | None:
    """Say how two copies differ, each of which is sound as far as its node can tell."""
    if one.commit and other.commit and one.commit != other.commit:
        return f"revision {one.commit[:12]}, not {other.commit[:12]}"
    theirs = {file.name: file for file in other.files}
    names = [file.name for file in one.files if not same(file, theirs.get(file.name, file))]
    more = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"other content in {names[0]}{more}" if names else None


def conflict(one: ModelCopy, other: ModelCopy) -> tuple[str, str] | None:
    """Return what each has, if copying would mix two models whichever of them is right."""
    if one.commit or not all(copy.files or copy.flaws for copy in (one, other)):
        return None
    if one.is_folder != other.is_folder:
        return ("a folder", "no folder") if one.is_folder else ("no folder", "a folder")
    own, theirs = _weights_unknown_to(other, one), _weights_unknown_to(one, other)
    return (own[0], theirs[0]) if own and theirs else None


def _weights_unknown_to(other: ModelCopy, copy: ModelCopy) -> list[str]:
    known = {file.name for file in other.files} | {flaw.file for flaw in other.flaws}
    return [file.name for file in copy.files if file.name.endswith(WEIGHTS) and file.name not in known]


def doubtful_in(copy: ModelCopy) -> tuple[str, ...]:
    """Name the files that may be a fine-tune saved over the weights, which looks like damage."""
    return tuple(flaw.file for flaw in copy.flaws if flaw.detail == HASH_MISMATCH)


@dataclass(frozen=True)
class Manifest:
    """What every node should have."""

    commit: str | None
    is_folder: bool
    files: dict[str, File]
    lacking: tuple[Flaw, ...]
    """Files of which no node has a good copy."""

    def held_in(self, copy: ModelCopy) -> set[str]:
        files = copy.files if copy.commit == self.commit else ()
        return {file.name for file in files if file.name in self.files and same(file, self.files[file.name])}

    def bad_in(self, copy: ModelCopy) -> tuple[str, ...]:
        if copy.commit != self.commit:
            return ()
        present = {file.name for file in copy.files}
        present |= {flaw.file for flaw in copy.flaws if flaw.state != "missing"}
        return tuple(sorted(present - self.held_in(copy)))


def manifest_of(copies: Mapping[str, ModelCopy]) -> Manifest:
    """Join copies whose hashes are checked and which do not disagree."""
    present = [copy for copy in copies.values() if copy.files or copy.flaws]
    files: dict[str, File] = {}
    for file in sorted((file for one in present for file in one.files), key=lambda file: not file.recorded):
        files.setdefault(file.name, file)
    lacking = {flaw.file: flaw for one in present for flaw in one.flaws if flaw.file not in files}
    first = present[0] if present else ModelCopy()
    return Manifest(first.commit, first.is_folder, files, tuple(lacking.values()))
