"""Hashes a model's files, several at once."""

import hashlib
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sparkctl.node import host
from sparkctl.node.weights import access, layout, records, streams, structure
from sparkctl.node.weights.config import config_of
from sparkctl.wire.artifacts import Flaw
from sparkctl.wire.weights import Examine, File, ModelCopy

# The Hub keeps nothing larger in git, where another node's copy may go by its SHA-1.
MAX_IN_GIT_BYTES = 16 * 2**20
# More would only wait for the disk, and take cores and memory from a model that serves.
MAX_THREADS = 8


def examine(request: Examine) -> ModelCopy:
    try:
        model = layout.locate(request.need)
    except PermissionError as error:
        denied = access.blame(Path(error.filename), layout.root_of(request.need))
        return ModelCopy(error="is unreadable", denied=denied)
    except host.NodeError as error:
        return ModelCopy(error=str(error))
    if len(model.names) == layout.MAX_FILES:
        raise host.NodeError(
            f"{model.path} has {layout.MAX_FILES:,} files or more, which is too many for one model"
        )
    flaws = {flaw.file: flaw for flaw in structure.flaws_of(model)}
    recorded = records.recorded_digests(model)
    sizes = {name: layout.size_of(model.folder / name) for name in model.names if name not in flaws}
    streams.tally(to_hash=sum(sizes.values()))

    def one(name: str) -> File | None:
        try:
            return _hashed(model.folder, name, recorded.get(name))
        except OSError as error:
            flaws[name] = Flaw(name, "damaged", f"cannot be read: {error.strerror}")
            return None

    with ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
        # The largest first, so that none is left running alone at the end.
        files = list(filter(None, pool.map(one, sorted(sizes, key=lambda name: -sizes[name]))))
    return ModelCopy(
        files=tuple(sorted(files, key=lambda file: file.name)),
        flaws=tuple(flaws.values()),
        commit=model.commit,
        is_folder=model.path == model.folder,
        error=None if flaws else structure.verdict(model, ()),
        denied=access.unreadable_in(model, flaws.values()),
        is_unfinished=bool(records.unfinished(model)) or records.before_additions(model) != model,
        weights_at=config_of(model).weights_at,
    )


def _hashed(folder: Path, name: str, recorded: str | None) -> File | None:
    status = (folder / name).stat()
    if not stat.S_ISREG(status.st_mode):
        return None
    hashers = [hashlib.sha256()]
    if status.st_size <= MAX_IN_GIT_BYTES or len(recorded or "") == 40:
        hashers.append(streams.git_hasher(status.st_size))
    streams.feed(folder / name, *hashers)
    digests = sorted((one.hexdigest() for one in hashers), key=lambda digest: digest != recorded)
    note = host.read(records.download_note(folder, name))
    return File(name, status.st_size, tuple(digests), recorded, status.st_mtime, status.st_mode & 0o777, note)
