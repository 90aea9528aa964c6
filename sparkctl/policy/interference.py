"""Whether anyone else used a server during a run of `bench`."""

from collections.abc import Collection
from typing import NamedTuple

from sparkctl.engines.metrics import Load

# An engine that drafts tokens may count some that it made beyond a request's limit.
MAX_DRAFTS = 8


class TokenCounter:
    """Sets the engine's count of generated tokens against our own, which shows a request between two samples."""

    def __init__(self, load: Load | None) -> None:
        self._counted = load.generated if load else None
        self._late = 0.0
        self._slack = 0

    def calibrate(self, load: Load | None, own: int) -> None:
        """Learn from the warm-up whether this engine's counters agree with its `usage`."""
        self._slack = MAX_DRAFTS if self.others(load, own, 0) else 0

    def others(self, load: Load | None, own: int, requests: int) -> int:
        """The tokens since the last call that our `requests`, with `own` tokens in all, do not explain."""
        before, self._counted = self._counted, load.generated if load else None
        if before is None or self._counted is None:
            self._late = 0
            return 0
        extra = self._counted - before - own - self._late
        # What the counter has yet to show may come with the next run.
        self._late = min(own, max(0, -extra))
        return round(extra) if extra > self._slack * requests else 0


class Clients(NamedTuple):
    """The gateway's, with how many requests each had open or sent during a run."""

    requests: dict[str, int]
    came_here: bool
    """For certain: the gateway counts a client's requests to all its models together."""


def why_spoiled(
    sent: int, most_open: int, others_tokens: int, clients: Clients, busy_beside: Collection[str] = ()
) -> str | None:
    signs = [f"{name} was at work beside it" for name in sorted(busy_beside)]
    if most_open > sent:
        signs.append(f"the engine had {most_open} requests open, and bench sent {sent}")
    elif others_tokens:
        signs.append(f"the engine made {others_tokens:,} tokens for someone else")
    if clients.came_here or (signs[len(busy_beside) :] and clients.requests):
        named = ", ".join(f"{count} from {name}" for name, count in sorted(clients.requests.items()))
        signs.append(f"requests through the gateway: {named}")
    return "; ".join(signs) or None
