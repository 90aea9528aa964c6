"""A node that is on its way back is not cut, and one that was shut down for a cycle is not left off."""

import pytest

from tests.control import room as room_module
from tests.control.test_power import MINUTE, A, B, broad, who
from tests.control.test_witness import watched  # noqa: F401


@pytest.fixture(autouse=True)
def slow_boots(monkeypatch):
    monkeypatch.setattr(room_module, "BOOT_SECONDS", 100.0)


def cycle_by_hand(room, name, seconds):
    room.plugs[name].outlet.switch(False)
    room.owner.wait(seconds)
    room.plugs[name].outlet.switch(True)
    room.cuts.clear()


def test_a_node_that_was_shut_down_is_not_cut_when_its_button_is_pressed(rooms):
    room = rooms(3)
    room.prove(B)
    room.shut_down(room.owner[B])
    room.owner.wait(7 * MINUTE)
    room.press_the_button(room.owner[B])
    room.owner.wait(3 * MINUTE)
    assert not room.cuts and not room.owner.events("power-cut")


@pytest.mark.parametrize("off_for", [MINUTE, *broad(10 * MINUTE)])
def test_a_node_whose_plug_the_owner_has_cycled_is_given_time_to_boot(rooms, off_for):
    room = rooms(3)
    room.prove(B)
    room.freeze(B)
    room.owner.wait(3.75 * MINUTE)
    cycle_by_hand(room, B, off_for)
    room.owner.wait(3 * MINUTE)
    assert not room.cuts


def test_the_witness_gives_it_that_time_too(watched):  # noqa: F811
    room = watched(3, plugs={B: None, "spark-c": None})
    room.freeze(A)
    cycle_by_hand(room, A, 6 * MINUTE)
    room.owner.wait(3 * MINUTE)
    assert not room.cuts


def test_a_plug_that_drops_out_during_the_shutdown_is_waited_for(rooms):
    room = rooms(kinds=["home-assistant"])
    room.has_meters = False
    room.configure()
    room.owner.begin("api:power_cycle", node=B)
    room.owner.wait(10)
    room.dead_plugs.add(B)
    room.owner.wait(90)
    room.dead_plugs.clear()
    room.owner.run("wait")
    assert who(room) == [(B, "off")] and room.state(room.owner[B]) == "alive"
