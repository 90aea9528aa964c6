"""What a layer remembers of the one before it, and how a change to it is taken back."""

import dataclasses

from sparkctl.store.records import DesiredState, Layer


def previous_of(new: Layer, old: Layer | None, *, old_is_trial: bool) -> DesiredState | None:
    """Return what `back` goes to from a new layer. That is never a trial, if something ran before the trial."""
    if old is None:
        return None
    previous = old.previous if new.release == old.release or (old_is_trial and old.previous) else old.state
    return previous if previous and previous.release != new.release else None


def undone(now: Layer | None, target: Layer | None, before: Layer | None) -> Layer | None:
    """Take one operation's change back. Others may have stopped or started workloads of the same release since."""
    if not (now and target and before and now.release == target.release == before.release):
        return before
    stopped, started = set(target.down) - set(before.down), set(before.down) - set(target.down)
    down = (*(name for name in now.down if name not in stopped), *sorted(started - set(now.down)))
    return dataclasses.replace(before, down=down)
