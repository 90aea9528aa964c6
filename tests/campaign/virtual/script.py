"""The rounds that a seed stands for. Nothing here depends on what the cluster does."""

import random
from typing import NamedTuple

from tests.campaign.virtual.world import ADDED, JOBS, LONG_LEASE, NODES, SHORT_LEASE

COMMANDS = {
    ("up", "chat"): 8,
    ("up", "duo"): 8,
    ("up", "next"): 5,
    ("up", "video"): 4,
    ("up", "broken"): 1,
    **{("add", name): 3 for name in ADDED},
    **{("run", name): 3 for name in JOBS},
    ("rollback", None): 2,
    ("rollback", "chat"): 2,
    ("rollback", "duo"): 2,
    ("back", None): 3,
    ("restart", None): 3,
    **{("restart", name): 1 for name in ("llm", "coder", "embed", "paint")},
    ("down", None): 1,
    **{("down", name): 1 for name in ("llm", "coder", "embed", "paint", "draw")},
    ("down-all", None): 1,
    ("cancel", None): 4,
}
ON_A_NODE = {
    "kill-rank": 10,
    "crash-loop": 2,
    "hang-rank": 3,
    "reboot": 4,
    "clean-reboot": 3,
    "crash": 4,
    "unplug": 10,
    "freeze": 8,
    "full-disk": 6,
    "memory-pressure": 6,
    "stop-service": 3,
}
ON_THE_CONTROLLER = {
    "kill-daemon": 8,
    "full-store": 5,
    "clock-forward": 4,
    "clock-back": 4,
    "missing-secret": 6,
    "rename-node": 2,
    "swap-nodes": 2,
    "edit-file": 3,
}
FAULTS = ON_A_NODE | ON_THE_CONTROLLER
# These may stay until the rest of the cluster has come to rest around them.
STANDING = ("crash", "unplug", "freeze", "missing-secret", "memory-pressure")


class Command(NamedTuple):
    verb: str
    name: str | None = None
    """Of a profile or a workload."""
    lease: float | None = None
    until_idle: bool = False
    queue: bool = False

    def __str__(self):
        lease = self.lease and f"{'--until-idle' if self.until_idle else '--for'} {self.lease:g}s"
        return " ".join(filter(None, [self.verb, self.name, lease, self.queue and "--queue"]))


class Fault(NamedTuple):
    kind: str
    node: str | None = None
    lasts: float | None = None
    """None is a standing fault."""
    dice: float = 0.0
    """Chooses among whatever the fault could hit."""


class Round(NamedTuple):
    moves: tuple[tuple[float, Command | Fault], ...]
    """Each command or fault, after the pause before it."""
    patient: bool = False
    """It waits for a fallback to end. After the others the next round may begin while one serves."""


def seeded(seed, only=()):
    """`only` names the kinds of fault and the verbs to draw from. If it names no verb, or no fault, all are drawn."""
    dice = random.Random(seed)
    commands = {key: weight for key, weight in COMMANDS.items() if key[0] in only} or COMMANDS
    faults = {kind: weight for kind, weight in FAULTS.items() if kind in only} or FAULTS

    def pick(weights):
        return dice.choices(list(weights), list(weights.values()))[0]

    def command():
        verb, name = pick(commands)
        is_leased = verb in ("up", "add") and dice.random() < (0.6 if name == "video" else 0.2)
        lease = dice.choice([SHORT_LEASE, SHORT_LEASE, LONG_LEASE]) if is_leased else None
        until_idle = lease == SHORT_LEASE and name in ("video", *ADDED) and dice.random() < 0.3
        return Command(verb, name, lease, until_idle, verb != "cancel" and dice.random() < 0.3)

    def fault(kind, nodes, stands=False):
        lasts = dice.choices([0.02, 0.1, 0.5, 2, 6, 18], [30, 35, 22, 9, 3, 1])[0]
        node = dice.choice(nodes) if kind in ON_A_NODE else None
        return Fault(kind, node, None if stands else lasts, dice.random())

    def pause():
        """Messages take milliseconds and loads half a second, and both have races."""
        return 0.002 * 250 ** dice.random()

    yield Round(((0, Command("up", dice.choice(["chat", "duo"]))),))
    while True:
        # Each fault excuses something. So a round has only a few kinds on a few nodes, and the rest must not suffer.
        kinds = {kind: faults[kind] for kind in [pick(faults) for _ in range(dice.choice([2, 3, 4, 6, 9]))]}
        nodes = dice.sample(NODES, dice.choice([1, 2, 2, 4]))
        moves = [fault(pick(kinds), nodes) for _ in range(dice.choice([6, 20, 40, 60, 90]))]
        for position in range(dice.choice([0, 1, 1, 1, 2, 2, 3])):
            moves.insert(dice.randrange(len(moves) if position else 3), command())
        if dice.random() < 0.12 and (standing := [kind for kind in STANDING if kind in faults]):
            moves.insert(dice.choice([0, 0, 2, 3]), fault(dice.choice(standing), NODES, stands=True))
        yield Round(tuple((pause(), move) for move in moves), dice.random() < 0.25)
