"""The daemon on spark-a, and its witness on spark-b."""

import pytest

from tests.control.owner import HOUR
from tests.control.test_power import MINUTE, A, B, C, broad, who
from tests.support.profiles import small

WITNESS = {"node": B, "url_file": "./inbox.url"}


@pytest.fixture
def watched(rooms):
    def make(nodes=2, plugs=None):
        room = rooms(nodes, kinds=["tasmota", "shelly"], daemon_on=A, witness=WITNESS)
        room.configure(plugs)
        room.prove(*(name for name in room.plugs if name not in (plugs or ())))
        room.owner.profile("llm", llm=small("vllm", nodes=1))
        room.owner.run("up", "llm")
        room.owner.wait(20)
        return room

    return make


def titles(room):
    return [title.removeprefix("sparkctl: spark-a ") for _, _, title, _ in room.told]


@pytest.mark.parametrize(("plugs", "minutes"), [({B: None}, 5), *broad((None, 11))])
def test_the_witness_tells_the_owner_and_cycles_the_daemons_spark(watched, plugs, minutes):
    room = watched(plugs=plugs)
    owner, starts = room.owner, room.owner.starts()
    assert not room.status(A)["obstacle"] and owner.json("power", "status")["witness"]["problem"] is None
    room.freeze(A)
    frozen = owner.now

    owner.wait_for(lambda: room.cuts)
    assert owner.starts() == starts
    owner.wait_for(lambda: "answers again" in titles(room))

    assert [cut[1:4] for cut in room.cuts] == [(A, "witness", "frozen")]
    assert minutes * MINUTE <= room.cuts[0].time - frozen + 15 <= (minutes + 2) * MINUTE
    expected = ["does not answer", "is about to have its power cut", "has had its power cut", "answers again"]
    assert titles(room) == expected and room.told[0][0] - frozen < 2 * MINUTE
    owner.until("ready")
    assert room.status(A)["cuts"] == 1 and "reported by the witness" in owner.run("events").stdout


def test_a_stopped_daemon_on_a_living_spark_is_no_freeze(watched):
    room = watched()
    room.owner.kill_daemon()
    room.owner.wait(2 * HOUR)
    assert not room.cuts and not room.told


@pytest.mark.parametrize("obstacle", ["paused", *broad("firmware", "cannot write", "witness dismissed")])
def test_the_witness_keeps_the_same_rules(watched, obstacle):
    room = watched()
    if obstacle == "paused":
        room.owner.run("pause")
        room.owner.wait(1)
    else:
        room.owner[A].updating = "a firmware update waits" if obstacle == "firmware" else None
        room.configure(**{"witness": None} if obstacle == "witness dismissed" else {})
        room.owner.wait(25)
        room.owner[B].disk_is_full = obstacle == "cannot write"
    room.freeze(A)
    room.owner.wait(2 * HOUR)
    assert not room.cuts
    assert not room.told if obstacle == "witness dismissed" else obstacle in room.told[-1][3]


def test_the_witness_stops_at_the_budget(watched):
    room = watched()
    room.stays_off.add(A)
    room.freeze(A)
    room.owner.wait(3 * HOUR)
    assert (
        who(room) == [(A, "frozen"), (A, "off")]
        and room.all_is_on()
        and "which is the limit" in room.told[-1][3]
    )


def test_without_a_witness_the_daemons_own_spark_is_never_cut(rooms):
    room = rooms(daemon_on=A)
    room.prove(A)
    assert room.status(A)["proven"] and "`witness`" in room.status(A)["obstacle"]


@pytest.mark.parametrize(
    "plug_is_back_after",
    [0, 5.25, *broad(2, 4.25, 4.5, 4.75, 6, 14)],
)
def test_two_that_lose_sight_of_each_other_are_never_both_cut(watched, plug_is_back_after):
    """The daemon's cut is held up for longer and longer, until its turn has passed. A plug's return costs 5 min."""
    room = watched()
    room.dead_plugs.add(B)
    room.part(A, B)
    room.owner.wait(plug_is_back_after * MINUTE)
    room.dead_plugs.clear()
    room.owner.wait(25 * MINUTE)
    (loser,) = {cut.node for cut in room.cuts}
    assert loser == B if plug_is_back_after < 4 else loser == A or plug_is_back_after < 5


@pytest.mark.broad
def test_a_daemon_that_loses_everyone_cuts_the_witness_before_any_other(watched):
    room = watched(3)
    room.dead_plugs.add(B)
    room.part(A, B)
    room.part(A, C)
    room.owner.wait(20 * MINUTE)
    assert {cut.node for cut in room.cuts} == {A}


@pytest.mark.broad
@pytest.mark.parametrize("node", [A, B])
@pytest.mark.parametrize(
    "cables", [{"no_network"}, {"no_link"}, {"no_network", "no_link"}], ids=lambda one: "+".join(sorted(one))
)
def test_pulled_cables_cut_nobody(watched, node, cables):
    room = watched()
    for cable in cables:
        getattr(room, cable).add(node)
    room.rewire()
    room.owner.wait(13 * MINUTE)
    assert not room.cuts
