"""The rounds that a seed stands for. Nothing here depends on what the cluster does."""

import random
from typing import NamedTuple

from tests.campaign.profiles import NODES, RECOVERIES

COMMANDS = {
    ("up", "chat"): 8,
    ("up", "burst"): 4,
    ("up", "video"): 5,
    ("up", "next"): 3,
    ("up", "broken"): 1,
    ("lease", "video"): 1,
    ("run", "batch"): 1,
    ("rollback", "chat"): 4,
    ("rollback", "video"): 2,
    ("restart", None): 2,
    ("down", None): 3,
}
FAULTS = {
    "kill-daemon": 12,
    "kill-rank": 14,
    "hang-rank": 2,
    "reboot": 5,
    "clean-reboot": 3,
    "crash": 3,
    "unplug": 10,
    "freeze": 8,
    "full-disk": 7,
    "full-store": 6,
    "lose-database": 3,
    "second-controller": 3,
    "second-command": 12,
}
# None of these is a reason to end a server, so rounds of them alone test "do no harm" most sharply.
HARMLESS = ("kill-daemon", "unplug", "freeze", "full-disk", "full-store")
DAMAGES = ("deleted", "overwritten", "truncated", "log deleted")
# The longest switch prints about this many lines.
LINES = 24


class Command(NamedTuple):
    verb: str
    profile: str | None = None

    def __str__(self):
        return " ".join(filter(None, self))


class Fault(NamedTuple):
    kind: str
    node: str = NODES[0]
    pause: float = 0.0
    """Before it."""
    lasts: float | None = None
    """None is until the round's last fault."""
    detail: object = None


class Round(NamedTuple):
    command: Command | None
    faults: tuple[Fault, ...] = ()
    after_lines: int = 0
    """The faults begin once the command has printed this many lines of progress."""
    paused: bool = False
    linger: float = 0.0


def seeded(seed):
    dice = random.Random(seed)

    def pick(weights):
        return dice.choices(list(weights), list(weights.values()))[0]

    def fault(kinds):
        kind = pick({kind: FAULTS[kind] for kind in kinds})
        details = {
            "lose-database": dice.choice(DAMAGES),
            "second-controller": Command(dice.choice(["up", "take-over"]), dice.choice(["chat", "video"])),
            "second-command": Command(*pick(COMMANDS | {("cancel", None): 12})),
        }
        pause, lasts = dice.choice([0, 0, 0.05, 0.15, 0.4]), dice.choice([None, 0.1, 0.5])
        return Fault(kind, dice.choice(NODES), pause, lasts, details.get(kind))

    yield Round(Command("up", "video"))
    yield Round(Command("up", "chat"))
    while True:
        kinds = HARMLESS if dice.random() < 0.3 else FAULTS
        yield Round(
            Command(*pick(COMMANDS)) if dice.random() < 0.75 else None,
            tuple(fault(kinds) for _ in range(dice.choice([1, 3, 6, 9, 12, 15]))),
            after_lines=dice.randrange(LINES),
            paused=dice.random() < 0.05,
            # Now and then an outage outlasts `timeouts.stall`.
            linger=dice.choices([0.1, 1, 5], [16, 3, 1])[0],
        )


def sweep(printed):
    """Two crash loops, then SIGKILL after each line of a launch, a switch and a rollback.

    `printed()` counts the last command's lines.
    """
    kill = (Fault("kill-daemon"),)
    down, chat, video = Command("down"), Command("up", "chat"), Command("up", "video")
    # Chance seldom spends a budget. This ends in `failed`, and then in a rollback that nobody asked for.
    crash_loop = (Fault("kill-rank", detail="when ready"), Fault("kill-daemon", pause=0.1)) * (RECOVERIES + 1)
    for profile in ("chat", "next"):
        yield Round(Command("up", profile))
        yield Round(None, crash_loop)
        yield Round(chat)
    for start, command in ((down, chat), (chat, video), (video, Command("rollback", "chat"))):
        yield Round(start)
        yield Round(command)
        for line in range(printed() + 1):
            yield Round(start)
            yield Round(command, kill, after_lines=line)
