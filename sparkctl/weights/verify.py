"""`verify`: every file of a profile's models, hashed on every node that needs it."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence

from sparkctl.documents import Document
from sparkctl.weights.compare import check_hashes, disagreement
from sparkctl.weights.items import Item
from sparkctl.weights.session import TransferSession
from sparkctl.wire.artifacts import WEIGHTS
from sparkctl.wire.weights import ModelCopy

PASSING_STATES = ("verified", "same", "unrecorded")


async def verify(session: TransferSession, items: Sequence[Item], profile: str) -> Document:
    rows = []
    models = [item for item in items if item.kind == "model"]
    for item in models:
        answers = await session.examine(item, item.nodes)
        copies = check_hashes(answers.replies)
        models += item.second_folders(copies)
        for node in item.nodes:
            copy = copies.get(node, ModelCopy())
            if node in copies:
                user = (await session.fleet[node].login()).user
                state, message, remedy = verdict(node, copies, profile, user)
            else:
                state, message, remedy = "unknown", answers.failures[node], None
            rows.append(
                {
                    "model": item.name,
                    "node": node,
                    "state": state,
                    "message": message,
                    "remedy": remedy,
                    "files": len(copy.files),
                    "bytes": sum(file.size for file in copy.files),
                    "flaws": [dataclasses.asdict(flaw) for flaw in copy.flaws],
                }
            )
    return {"profile": profile, "ok": all(row["state"] in PASSING_STATES for row in rows), "models": rows}


def verdict(
    node: str, copies: Mapping[str, ModelCopy], profile: str, user: str
) -> tuple[str, str, str | None]:
    """Return the state of one node's copy, what was seen, and the remedy."""
    own, sync = copies[node], f"sparkctl sync {shlex.quote(profile)}"
    others = {name: copy for name, copy in copies.items() if name != node}
    if own.denied:
        return "unreadable", str(own.denied), own.denied.remedy(user)
    if own.flaws:
        return "damaged", "; ".join(map(str, own.flaws)), f"`{sync}`"
    if own.error:
        return "missing", f"it {own.error}", f"`{sync}`"
    names = {file.name for file in own.files}
    for other, theirs in others.items():
        if difference := disagreement(own, theirs):
            remedy = f"`{sync} --from NODE`, naming the node whose copy is right"
            return "different", f"against {other}, it has {difference}", remedy
        if lacking := sorted({file.name for file in theirs.files} - names):
            return "different", f"it lacks {lacking[0]}, which {other} has", f"`{sync}`"
    if own.is_unfinished:
        return "damaged", "it is half written by a sync that has not ended", f"`{sync}`"
    weights = [file for file in own.files if file.name.endswith(WEIGHTS)] or own.files
    unrecorded = {file.name for file in weights if not file.recorded}
    if not unrecorded:
        return "verified", "the weights match their recorded hashes", None
    if equal := [name for name, one in others.items() if unrecorded <= {file.name for file in one.files}]:
        return "same", f"no hashes are recorded, but it equals the copy on {', '.join(equal)}", None
    remedy = "put the publisher's hashes in a SHA256SUMS file beside the weights"
    return "unrecorded", "it is whole, but there is no hash or second copy to hold it to", remedy
