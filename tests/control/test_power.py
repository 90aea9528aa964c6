"""Plugs, at the default times: who is cut, who is spared, and that nobody is left off."""

import json

import pytest

from sparkctl.sim.plugs import PLUGS, SECRET
from tests.campaign import power
from tests.control.owner import FAILED, HOUR, REFUSED, USAGE
from tests.control.room import BOOT_SECONDS
from tests.control.test_notify import INBOX, inbox  # noqa: F401
from tests.support.profiles import small

A, B, C = "spark-a", "spark-b", "spark-c"
MINUTE = 60


def broad(*cases):
    """Only `make test-broad` runs these, since each plays many minutes."""
    return [
        pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.broad) for case in cases
    ]


def serving(room, *proven):
    room.prove(*proven or [B])
    room.owner.profile("llm", llm=small("vllm", nodes=2))
    room.owner.run("up", "llm")
    return room.owner


def who(room):
    return [(cut.node, cut.was) for cut in room.cuts]


def off_times(room, name):
    times = [time for time, _ in room.plugs[name].outlet.history]
    return [round(on - off, -1) for off, on in zip(times[::2], times[1::2], strict=True)]


def test_a_frozen_node_is_cut_after_five_minutes_and_serves_again(rooms, inbox):  # noqa: F811
    room = rooms(notify=[INBOX])
    owner = serving(room)
    inbox.messages.clear()
    room.freeze(B)
    frozen = owner.now

    owner.wait_for(lambda: inbox.bodies("spark-b is about to have its power cut"))
    owner.wait_for(lambda: inbox.bodies("llm recovered"))

    assert who(room) == [(B, "frozen")] and 5 * MINUTE <= room.cuts[0].time - frozen < 7 * MINUTE
    assert owner.events("power-cut")[0]["time"] < room.cuts[0].time - 10
    assert "after 1m30s without power" in inbox.bodies("spark-b has its power back")[0].replace("m 3", "m3")
    assert owner.status()["state"] == "ready" and room.status(B)["cuts"] == 1
    assert "spark-b froze, and sparkctl cut its power after" in owner.run("why").stdout
    stored = b"".join(file.read_bytes() for file in owner.home.glob("state/*.db*"))
    assert SECRET.encode() not in stored and SECRET not in json.dumps(owner.ask("api:collect").result)


@pytest.mark.parametrize("kind", ["tasmota-old", *broad(*sorted(PLUGS.keys() - {"tasmota-old"}))])
def test_a_cycle_drains_and_shuts_down_first_and_costs_no_recovery(rooms, kind):
    room = rooms(kinds=[kind])
    owner = room.owner
    owner.profile("llm", llm=small("vllm", nodes=2, recovery={"limit": 0}))
    owner.run("up", "llm")
    assert "add --yes" in owner.run("power", "cycle", B, exit=REFUSED).stderr

    said = owner.run("power", "cycle", B, "--off-for", "2m", "--yes").stderr

    assert "has not been proven" in said and "GPU clock: 2411 MHz" in said
    assert who(room) == [(B, "off")] and owner[B].shut_down_cleanly and off_times(room, B) == [120]
    owner.until("ready")
    assert not room.status(B)["proven"] and not room.status(B)["cuts"]


def pause(room):
    room.owner.run("pause")


def upgrade(room):
    room.owner[B].updating = "dpkg was running"
    room.owner.wait(20)


def kill_the_plug(room):
    room.dead_plugs.add(B)


def swap_the_addresses(room):
    room.addresses = {"plug-spark-a": B, "plug-spark-b": A}


def edit_the_plug(room):
    room.configure(plugs={A: B, B: A})


def pull_the_fabric(room):
    room.no_link.add(A)


def freeze_the_peer_too(room):
    room.freeze(A)


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (pause, "paused"),
        (upgrade, "flashing its firmware, since dpkg was running"),
        (swap_the_addresses, "is not the one that passed"),
        *broad(
            (kill_the_plug, "its plug does not answer"),
            (edit_the_plug, "has not passed `sparkctl power test spark-b`"),
            (pull_the_fabric, "link to it is down"),
            (freeze_the_peer_too, "no other node"),
        ),
    ],
)
def test_a_frozen_node_is_spared_and_the_owner_told_why(rooms, before, reason):
    room = rooms()
    room.prove(B)
    room.owner.profile("llm", llm=small("vllm", nodes=[B]))
    room.owner.run("up", "llm")
    before(room)
    room.freeze(B)
    room.owner.wait(3 * MINUTE)
    room.owner.crash()
    room.owner.wait(7 * MINUTE)
    (held,) = (one["message"] for one in room.owner.events("power-held") if one["node"] == B)
    assert reason in held and not room.cuts


@pytest.mark.parametrize(
    "fault", ["login refused", *broad("no network", "sshd stopped", "shut down on purpose")]
)
def test_a_node_that_lives_or_was_shut_down_is_never_cut(rooms, fault):
    room = rooms()
    room.prove(B)
    spark = room.owner[B]
    if fault == "no network":
        room.no_network.add(B)
        room.rewire()
    elif fault == "sshd stopped":
        spark.stop_sshd()
    elif fault == "login refused":
        room.part(A, B)
        spark.network.refuses_logins = True
        spark.network.reset()
    else:
        room.shut_down(spark)
    room.owner.wait(8 * MINUTE)
    assert not room.cuts and not room.owner.events("power-cut")


def test_a_node_that_thaws_after_the_warning_is_not_cut(rooms):
    room = rooms()
    owner = serving(room)
    room.freeze(B)
    owner.wait(5 * MINUTE)
    while not owner.events("power-cut"):
        owner.wait(3)
    owner[B].thaw()
    owner.hears("power-spared")
    assert not room.cuts


def test_the_second_cut_is_longer_and_the_budget_outlives_the_daemon(rooms):
    room = rooms()
    owner = serving(room)
    room.stays_off.add(B)
    room.freeze(B)
    assert "Auto Boot" in owner.hears("power-failed", 2)["message"]
    owner.crash()
    owner.loop.step_wall_clock(48 * HOUR)
    assert "cut 2 times in 24h, which is the limit" in owner.hears("power-held")["message"]
    assert (
        who(room) == [(B, "frozen"), (B, "off")] and off_times(room, B)[1:] == [90, 300] and room.all_is_on()
    )


@pytest.mark.broad
def test_two_frozen_nodes_are_cut_one_after_the_other(rooms):
    room = rooms(3)
    room.prove(B, C)
    room.freeze(B)
    room.freeze(C)
    room.owner.hears("power-back", 4)
    first, second = room.cuts
    assert {first.node, second.node} == {B, C} and second.time - first.time > 130


@pytest.mark.broad
def test_a_node_that_fell_silent_while_nobody_watched_gets_an_hour(rooms):
    room = rooms()
    room.prove(B)
    room.owner.kill_daemon()
    room.owner.wait(10 * MINUTE)
    room.freeze(B)
    room.owner.start_daemon()
    began = room.owner.now
    room.owner.wait_for(lambda: room.cuts, 2 * HOUR)
    assert room.cuts[0].time - began > HOUR


@pytest.mark.parametrize("kind", ["home-assistant", *broad("shelly")])
@pytest.mark.parametrize("away", [5, *broad(20 * MINUTE)])
@pytest.mark.parametrize("moment", ["shutting down", "before the order", "off", "booting"])
def test_a_daemon_that_dies_in_mid_cycle_leaves_nobody_off(rooms, kind, away, moment):
    room = rooms(kinds=[kind])
    owner = room.owner

    def die(_, request):
        if moment == "before the order" and ("false" in request.target or "turn_off" in request.target):
            room.on_request = lambda *_: None
            owner.kill_daemon()
            raise OSError("the request was never sent")

    room.on_request = die
    owner.begin("api:power_cycle", node=B)
    owner.wait({"shutting down": 3, "before the order": 30, "off": 60, "booting": 125}[moment])
    owner.kill_daemon()
    room.configure(plugs={B: None})
    owner.wait(away)

    owner.run("wait")

    assert who(room) == [(B, "off")] and room.all_is_on() and room.state(owner[B]) == "alive"
    assert off_times(room, B)[0] >= 90


def test_a_plug_that_dies_while_off_is_tried_until_it_is_on(rooms):
    room = rooms(kinds=["home-assistant"])
    owner = room.owner
    owner.begin("api:power_cycle", node=B)
    owner.wait(60)
    room.dead_plugs.add(B)
    assert "switch it on by hand" in owner.hears("power-failed")["message"]
    assert "may be off" in str(owner.status()["notes"])
    assert "is being cycled" in owner.run("power", "cycle", A, "--yes", exit=REFUSED).stderr
    owner.fill_disk()
    room.dead_plugs.clear()
    owner.wait(20)
    assert room.all_is_on()
    owner.fill_disk(False)
    owner.cluster.bugs.clear()
    owner.hears("power-back")


def test_the_test_finds_swapped_plugs_by_their_meters_and_cuts_nothing(rooms):
    room = rooms()
    room.configure(plugs={A: B, B: A})
    said = room.owner.run("power", "test", B, "--yes", exit=FAILED).stderr
    assert "spark-b seems to be on the plug that cluster.yaml gives spark-a" in said
    assert not room.cuts and not room.status(B)["proven"]


@pytest.mark.parametrize("has_root", [True, False])
def test_without_meters_a_wrong_plug_is_switched_on_again_at_once(rooms, has_root):
    room = rooms(kinds=["home-assistant"])
    room.has_meters, room.owner[B].has_root = False, has_root
    room.configure(plugs={A: B, B: A})
    assert "spark-a fell silent" in room.owner.run("power", "test", B, "--yes", exit=FAILED).stderr
    assert off_times(room, A)[0] <= 10 and not room.status(B)["proven"]


def test_cords_that_were_swapped_after_the_test_cost_one_wrong_cut_and_the_proof(rooms):
    room = rooms(3)
    room.prove(B)
    room.feeds[B], room.feeds[C] = room.feeds[C], room.feeds[B]
    room.freeze(B)
    assert "has not passed" in room.owner.hears("power-held")["message"]
    assert who(room) == [(C, "alive")] and off_times(room, B)[1] <= 10


def test_a_node_that_does_not_boot_by_itself_is_not_proven(rooms):
    room = rooms()
    room.stays_off.add(B)
    assert "Auto Boot" in room.owner.run("power", "test", B, "--yes", exit=FAILED).stderr
    assert not room.status(B)["proven"] and room.all_is_on()


def test_what_is_refused_changes_nothing(rooms):
    room = rooms(kinds=["home-assistant"], daemon_on=A)
    owner = room.owner

    def refusal(*words, exit=REFUSED):
        return owner.run("power", *words, "--yes", exit=exit).stderr

    owner.wait(5)
    assert 'did you mean "spark-b"' in refusal("cycle", "sprak-b", exit=USAGE)
    assert "no timer" in refusal("cycle", A)
    owner[B].updating = "fwupdmgr was running"
    assert "--force" in refusal("cycle", B)
    (owner.home / "plug.key").write_text("wrong")
    assert "refuses the password or token" in refusal("test", B)
    assert "unknown" in owner.run("power", "status", exit=FAILED).stdout
    assert not room.cuts and not owner.json("operations")["operations"]


def test_a_proof_follows_its_machine_through_a_rename_and_not_to_a_replacement(rooms):
    room = rooms()
    owner = room.owner
    room.prove(B)
    plug = room.plugs[B].setting("http://plug-spark-b", "./plug.key")
    owner.configure(nodes=[{"name": "left", "ssh": A}, {"name": "right", "ssh": B, "power": plug}])
    owner.hears("renamed")
    assert room.status("right")["proven"] and not room.status("right")["obstacle"]
    owner[B].agent.machine = "a new one"
    owner[B].reboot()
    owner.wait_for(lambda: not room.status("right")["proven"])


def test_a_stuck_clock_is_cured_only_when_asked_and_idle_and_the_second_try_is_longer(rooms):
    room = rooms()
    owner = serving(room)
    owner[B].clock_mhz, room.needs_drain[B] = 507, 4 * MINUTE
    owner.wait(10 * MINUTE)
    assert not room.cuts and owner.status()["state"] == "degraded"
    owner.run("restart", "--skip", "gpu-clock", exit=None)
    room.configure(power={"cure_stuck_clock": True})
    began = owner.now

    assert "GPU clock: 2411 MHz" in owner.hears("power-back", 2)["message"]

    assert who(room) == [(B, "off")] * 2 and off_times(room, B)[1:] == [90, 300]
    assert (
        room.cuts[0].time - began >= 5 * MINUTE
        and "stuck at 507" in owner.events("power-failed")[0]["message"]
    )
    owner.until("ready")


def test_the_playbooks_use_the_plug(rooms):
    room = rooms()
    owner = serving(room)
    steps = owner.run("play", "stuck-clock", "--var", f"node={B}", "--dry-run").stdout
    assert "power cycle spark-b --off-for 60s --yes" in steps and "unplug" not in steps
    recover = ("play", "recover", "--var", "smaller=llm", "--dry-run")
    assert "power cycle" not in owner.run(*recover).stdout
    room.freeze(B)
    owner.hears("unreachable", 2)
    assert "power cycle spark-b --yes" in owner.run(*recover).stdout


def test_why_names_a_reset_by_the_watchdog(owner):
    owner.profile("llm", llm=small("vllm", nodes=2))
    owner.run("up", "llm")
    owner[B].freeze()
    owner.wait(2 * MINUTE)
    owner[B].was_reset_by_watchdog = True
    owner[B].reboot()
    owner.hears("recovered")
    assert "spark-b froze, and was reset by its watchdog" in owner.run("why").stdout


def test_the_heartbeat_goes_each_minute_and_only_while_supervision_turns(rooms):
    room = rooms(heartbeat={"url_file": "./inbox.url"})
    room.owner.start_daemon()
    room.owner.wait(10 * MINUTE)
    assert len(room.told) in (10, 11) and {url for _, url, *_ in room.told} == {"http://inbox.test/t0ken"}
    room.owner.daemon._real.reconciler._is_held = True
    room.owner.wait(MINUTE)
    room.told.clear()
    room.owner.wait(5 * MINUTE)
    assert not room.told


@pytest.mark.parametrize("seed", broad(*range(1, 13)))
def test_seeded_faults_cut_no_living_node_and_leave_none_off(seed, tmp_path):
    _, breaches, diary = power.play(seed, tmp_path)
    assert not breaches, "\n".join(diary)


@pytest.mark.parametrize("daemon_dies", [False, True])
def test_an_order_that_is_carried_out_late_leaves_nobody_off(rooms, daemon_dies):
    room = rooms(kinds=["home-assistant"])
    owner, outlet = room.owner, room.plugs[B].outlet
    room.freeze(B)
    switch, orders = outlet.switch, []
    outlet.switch = lambda on: switch(on) if on else orders.append(on)
    owner.begin("api:power_cycle", node=B)
    owner.wait_for(lambda: orders)
    if daemon_dies:
        owner.crash()
    owner.wait(25)
    switch(False)
    owner.run("wait")
    assert room.all_is_on() and who(room) == [(B, "frozen")]


def test_sparkctl_waits_at_most_ten_seconds_between_a_nodes_return_and_the_relaunch(rooms):
    room = rooms()
    owner = serving(room)
    room.freeze(B)
    owner.wait_for(lambda: room.cuts)
    while owner.starts() == [1, 1] or owner.starts()[0] != owner.starts()[1]:
        owner.wait(5)  # in a longer wait, the clock lets timers fire late
    waited = max(spark.history[-1].began for spark in owner.sparks) - room.booted[owner[B]] - BOOT_SECONDS
    assert 0 < waited < 10
