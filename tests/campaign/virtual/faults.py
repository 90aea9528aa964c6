"""Injects faults. One that finds nothing to hit, or that is in force already, is not counted."""

import math

from tests.campaign.virtual import world
from tests.campaign.virtual.truth import Blow
from tests.campaign.virtual.world import NODES, PARTS, RECOVERIES, SERVICES, Files
from tests.control.engines import GIB, Model
from tests.control.spark import Unit

CLOCK_STEPS = (7, 90, 3600, 2 * 86400)


def _is_in_use(spark):
    """Another reboot straight after one would change nothing."""
    return bool(spark.running() or spark.network.connections)


def _choose(fault, among):
    return among[int(fault.dice * len(among))]


class Faults:
    """Each method begins one kind of fault. It gives what ends it, True if it is over at once, or False."""

    def __init__(self, owner, truth, say, edited):
        self.owner, self.truth, self.say, self._edited = owner, truth, say, edited
        self.files, self.count, self.in_force = Files(), {}, {}
        self._loops = []
        world.write(owner, self.files)
        world.secret_file(owner).write_text("hf_campaign")
        for part in map(PARTS.get, SERVICES):
            owner[part.nodes[0]].units[part.unit] = Unit(GIB)

    def strike(self, fault):
        key, spark = (fault.kind, fault.node), fault.node and self.owner[fault.node]
        if key in self.in_force or ("crash", fault.node) in self.in_force:
            return
        well = [one for one in spark.running() if one.hung == math.inf] if spark else []
        if not (end := getattr(self, f"_{fault.kind.replace('-', '_')}")(fault, spark)):
            return
        hit = tuple(one for one in well if not one.running or one.hung < math.inf)
        now = self.owner.now
        self.truth.blows.append(blow := Blow(*key, now, now if end is True else math.inf, hit))
        self.count[fault.kind] = self.count.get(fault.kind, 0) + 1
        self.say(f"{fault.kind} {fault.node or ''} {list(hit) or ''}{'' if fault.lasts else ' (stands)'}")
        if end is not True:
            timer = fault.lasts and self.owner.loop.call_later(fault.lasts, self.heal, key)
            self.in_force[key] = (end, blow, timer)

    def heal(self, key):
        end, blow, timer = self.in_force.pop(key)
        if timer:
            timer.cancel()
        end()
        blow.ended = self.owner.now
        self.say(f"end of {key[0]} {key[1] or ''}")

    def are_passing(self):
        """Says whether a fault is in force that will end by itself."""
        return any(timer for _, _, timer in self.in_force.values()) or not all(
            one.done() for one in self._loops
        )

    def _kill_rank(self, fault, spark):
        ranks = spark.running()
        return bool(ranks) and (_choose(fault, ranks).exit(-9) or True)

    def _crash_loop(self, fault, spark):
        """Kills one workload each time that it serves again, until its budget is gone. Each kill is a fault."""

        async def kill_again_and_again(workload):
            def serving():
                return [one for one in spark.running(workload) if one.ready < math.inf]

            for _ in range(RECOVERIES + 2):
                if not await spark.until(serving, 8):
                    return
                await spark.until(lambda: False, 1.5)
                if ranks := serving():
                    self.strike(fault._replace(kind="kill-rank", dice=_place(ranks[0], spark.running())))

        if (ranks := spark.running()) and all(one.done() for one in self._loops):
            workload = _choose(fault, ranks).labels.workload
            self._loops = [self.owner.loop.create_task(kill_again_and_again(workload))]
        return False

    def _hang_rank(self, fault, spark):
        can_hang = any(isinstance(one, Model) and one.ready < one.hung == math.inf for one in spark.running())
        return can_hang and spark.hang()

    def _reboot(self, fault, spark):
        return _is_in_use(spark) and (spark.reboot() or True)

    def _clean_reboot(self, fault, spark):
        return _is_in_use(spark) and (spark.reboot(cleanly=True) or True)

    def _crash(self, fault, spark):
        return spark.power_off() or spark.power_on

    def _unplug(self, fault, spark):
        return spark.unplug() or spark.plug_in

    def _freeze(self, fault, spark):
        return spark.freeze() or spark.thaw

    def _full_disk(self, fault, spark):
        spark.disk_is_full = True
        return lambda: setattr(spark, "disk_is_full", False)

    def _memory_pressure(self, fault, spark):
        """It leaves no room for anything new, or so little that the guard stops one rank or several."""
        spark.squeeze(_choose(fault, [4 * GIB, 4 * GIB, 5 * GIB // 2, -GIB]))
        return lambda: setattr(spark, "strangers_memory", 0)

    def _stop_service(self, fault, spark):
        """The owner stops a service of their own, and starts it again later."""
        unit = next((one for one in spark.units.values() if one.running), None)
        if unit:
            unit.running = False
        return unit and (lambda: setattr(unit, "running", True))

    def _kill_daemon(self, fault, _):
        return bool(self.owner.daemon) and (self.owner.kill_daemon() or self.owner.start_daemon)

    def _full_store(self, fault, _):
        return self.owner.fill_disk() or (lambda: self.owner.fill_disk(False))

    def _clock_forward(self, fault, _):
        return self.owner.loop.step_wall_clock(_choose(fault, CLOCK_STEPS)) or True

    def _clock_back(self, fault, _):
        return self.owner.loop.step_wall_clock(-_choose(fault, CLOCK_STEPS)) or True

    def _missing_secret(self, fault, _):
        file = world.secret_file(self.owner)
        moved = file.rename(file.with_suffix(".moved"))
        return lambda: moved.rename(file)

    def _rename_node(self, fault, _):
        """The owner gives a machine another name, in every file."""
        names, position = list(self.files.names), NODES.index(_choose(fault, NODES))
        names[position] = next(name for name in (*NODES, "worker") if name not in names)
        return self._edit(names=tuple(names))

    def _swap_nodes(self, fault, _):
        names, (one, other) = list(self.files.names), _choose(fault, [(0, 1), (1, 2), (2, 3), (0, 3)])
        names[one], names[other] = names[other], names[one]
        return self._edit(names=tuple(names))

    def _edit_file(self, fault, _):
        """The files move on, and only an `up` may apply them."""
        base = set(self.files.base)
        change = _choose(fault, ["llm", {"embed", "embed-edited"}, {"helper"}, {"helper"}, {"notes"} - base])
        if change == "llm":
            return self._edit(llm="llm-edited" if self.files.llm == "llm" else "llm")
        return bool(change) and self._edit(base=tuple(sorted(base ^ change)))

    def _edit(self, **changes):
        before, self.files = self.files, self.files._replace(**changes)
        world.write(self.owner, self.files, before)
        self.say(str(self.files))
        self._edited(self.files)
        return True


def _place(one, among):
    return (among.index(one) + 0.5) / len(among)
