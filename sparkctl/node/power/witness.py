"""Watches the Spark that runs the daemon, tells the owner when it freezes, and cycles its plug. It launches nothing."""

import json
from dataclasses import dataclass, replace
from typing import Protocol

from sparkctl.node.power import decision, plugs, web
from sparkctl.node.power.decision import Case, Frozen, Stirrings, WitnessesTurn, span
from sparkctl.wire.power import Deed, PlugReading, Receiver, Sight, Whereabouts, WitnessOrders, WitnessReport

CHECK_SIGHT_EVERY = 3600.0
# A step that comes this late means that the witness's own node stood still.
STOOD_STILL_AFTER = 120.0
TELL_AFTER = 60.0
KEPT_DEEDS = 100
TITLES = {
    "silent": ("does not answer", "failure"),
    "held": ("needs you", "failure"),
    "warned": ("is about to have its power cut", "warning"),
    "cut": ("has had its power cut", "warning"),
    "failed": ("needs you", "failure"),
    "back": ("answers again", "success"),
}


@dataclass(frozen=True)
class Contact:
    """The daemon's last orders."""

    orders: WitnessOrders
    uptime: float
    boot_id: str | None


class Surroundings(Protocol):
    def uptime(self) -> float: ...

    def wall(self) -> float: ...

    def contact(self) -> Contact | None:
        """Return None if there are no orders from this boot."""

    def look(self, peer: Whereabouts, patience: float) -> Sight: ...

    def save(self, report: WitnessReport) -> None:
        """Return only when the report would outlive a power cut, or raise OSError."""


class Witness:
    def __init__(self, here: Surroundings, saved: WitnessReport) -> None:
        self.here, self.report = here, replace(saved, has_sight=None)
        self._checked: tuple[object, float] | None = None
        self._unseen_at: float | None = None
        self._stepped = here.uptime()
        self._silent_since: float | None = None
        self._was_watched, self._stirrings = True, Stirrings()
        self._said: dict[str, str] = {}
        self._unsent: list[tuple[Receiver, Deed]] = []

    def step(self) -> float | None:
        """Look once, and act. Return the seconds until the next step, or None if the witness should end."""
        if (contact := self.here.contact()) is None:
            return None
        orders, began = contact.orders, self.here.uptime()
        if began - self._stepped > STOOD_STILL_AFTER:
            self._silent_since = None
        if began - contact.uptime < 2 * orders.rules.interval:
            self._note_life(orders)
            self._check_sight(orders, contact.uptime)
        elif (sight := self.here.look(orders.whereabouts, orders.rules.patience)) is Sight.ANSWERS:
            self._note_life(orders)
        elif sight is Sight.REFUSES:  # life, though not yet an answer to tell the owner of
            self._silent_since = None
            self._said.pop("warned", None)
        else:
            self._note_silence(contact, sight, began)
        self._send(orders)
        self._stepped = self.here.uptime()
        return orders.rules.interval

    def _check_sight(self, orders: WitnessOrders, heard: float) -> None:
        """Try the fabric and the plug while all is well, since silence on a way that never worked means nothing."""
        if self._unseen_at is not None and heard > self._unseen_at:  # so it had not frozen just then
            self._unseen_at = None
            self._save(replace(self.report, has_sight=False))
        what, now = (orders.whereabouts.fabric, orders.plug), self.here.uptime()
        is_well = self.report.has_sight and not self.report.plug_error
        wait = CHECK_SIGHT_EVERY if is_well else 4 * orders.rules.interval
        if self._checked is None or self._checked[0] != what or now - self._checked[1] >= wait:
            self._checked, fabric_only = (what, now), replace(orders.whereabouts, others=(), servers=())
            has_sight = self.here.look(fabric_only, orders.rules.patience) is Sight.ANSWERS
            error = plugs.read(orders.plug).error if orders.plug else None
            self._unseen_at = None if has_sight else self.here.uptime()
            self._save(replace(self.report, has_sight=has_sight or self.report.has_sight, plug_error=error))

    def _note_life(self, orders: WitnessOrders) -> None:
        if self._said:
            self._do(orders, "back", "it answers again")
        self._silent_since, self._said = None, {}

    def _note_silence(self, contact: Contact, sight: Sight, began: float) -> None:
        orders = contact.orders
        if self._silent_since is None or self._silent_since < contact.uptime:
            self._silent_since, self._stirrings = began, Stirrings()
            self._was_watched = began - contact.uptime < decision.UNWATCHED_AFTER
        plug = plugs.read(orders.plug) if orders.plug else PlugReading()
        if (now := self.here.uptime()) - began > STOOD_STILL_AFTER:
            self._silent_since = None
            return
        stirred_ago = self._stirrings.note(now, plug, (sight,))
        if (silent_for := now - self._silent_since) < min(TELL_AFTER, orders.rules.after):
            return
        if "silent" not in self._said and orders.other_cycle != orders.node:
            self._do(
                orders, "silent", f"the Spark that runs the daemon has been silent for {span(silent_for)}"
            )
        if orders.plug is None or silent_for < orders.rules.after:
            return
        if self.here.contact() != contact:  # the daemon spoke while this looked
            return
        own = [deed for deed in self.report.deeds if deed.kind == "cut" and deed.number > orders.acknowledged]
        cycle_ends = decision.BOOT_TAKES + orders.rules.off_for * decision.SECOND_TRY_FACTOR
        case = Case(
            orders.node,
            Frozen(
                silent_for,
                (sight,) if self.report.has_sight else (),
                was_watched=self._was_watched,
                is_needed=orders.is_needed,
                stirred_ago=stirred_ago,
            ),
            orders.rules,
            plug,
            orders.proven,
            paused=orders.paused,
            updating=orders.updating,
            other_cycle=orders.other_cycle if now - contact.uptime < cycle_ends else None,
            cuts_ago=(
                *(ago + now - contact.uptime for ago in orders.cuts_ago),
                *(now - deed.uptime for deed in own),
            ),
            turn=WitnessesTurn(now - contact.uptime) if orders.has_rival else None,
        )
        self._act(orders, case)

    def _act(self, orders: WitnessOrders, case: Case) -> None:
        assert orders.plug is not None
        verdict = decision.decide(case)
        if verdict.off_for is None or not case.plug.has_timer:
            reason = verdict.reason if verdict.off_for is None else "its plug has no timer"
            self._said.pop("warned", None)
            if not verdict.is_early and self._said.get("held") != (
                message := f"its power is not cut, because {reason}"
            ):
                self._do(orders, "held", message)
        elif "warned" not in self._said:
            self._do(orders, "warned", f"its power is about to be cut, because {verdict.reason}")
        elif self._do(
            orders, "cut", f"its power is cut for {span(verdict.off_for)}, because {verdict.reason}"
        ):
            del self._said["warned"]
            # The silence counts anew once it has had the time to boot.
            self._silent_since = self.here.uptime() + verdict.off_for + decision.BOOT_TAKES - case.rules.after
            try:
                plugs.cut(orders.plug, verdict.off_for, by_timer=True)
            except plugs.PlugError as error:
                self._do(orders, "failed", f"its plug may not have switched: {error}")

    def _do(self, orders: WitnessOrders, kind: str, message: str) -> bool:
        """Record a deed, and queue it for the owner. Return False if it could not be stored."""
        number = max([orders.acknowledged, *(deed.number for deed in self.report.deeds)]) + 1
        deed = Deed(number, self.here.wall(), self.here.uptime(), kind, message)
        waiting = [one for one in self.report.deeds if one.number > orders.acknowledged]
        kept = [one for one in waiting if one.kind == "cut" or one.number > number - KEPT_DEEDS]
        is_stored = self._save(replace(self.report, deeds=(*kept, deed)))
        if kind == "cut" and not is_stored:  # a budget that is not stored could be spent again
            self.report = replace(self.report, deeds=tuple(kept))
            if "held" not in self._said:
                self._do(orders, "held", "its power is not cut, because the witness cannot write to its disk")
            return False
        self._said[kind] = message
        self._unsent = [*self._unsent[-KEPT_DEEDS:], *((receiver, deed) for receiver in orders.receivers)]
        return True

    def _save(self, report: WitnessReport) -> bool:
        self.report = report
        try:
            self.here.save(report)
        except OSError:
            return False
        return True

    def _send(self, orders: WitnessOrders) -> None:
        """Send in order. What a receiver does not take is tried again at the next step."""
        waiting, self._unsent = self._unsent, []
        for receiver, deed in (one for one in waiting if one[0] in orders.receivers):
            if any(receiver == stuck for stuck, _ in self._unsent) or not _post(receiver, orders.node, deed):
                self._unsent.append((receiver, deed))


def _post(receiver: Receiver, node: str, deed: Deed) -> bool:
    what, level = TITLES[deed.kind]
    title, text = f"sparkctl: {node} {what}", f"{node}: {deed.message} (reported by the witness)"
    if receiver.is_json:  # as apprise's json:// sends it
        headers = {"Content-Type": "application/json"}
        text = json.dumps({"version": "1.0", "title": title, "message": text, "type": level})
    else:
        headers = {"Content-Type": "text/plain; charset=utf-8", "Title": title}
    try:
        return web.send(receiver.url, headers, text.encode()).status < 300
    except web.NoAnswer:
        return False
