"""Incidents over time: nodes that come back or never do, a daemon that dies, and a history that is lost."""

import pytest

from sparkctl.event_kinds import EventKind
from sparkctl.home import Home
from sparkctl.store.history import requests
from sparkctl.units import GIB
from sparkctl.wire.requests import ReadLog
from tests.control.owner import FAILED, HOUR, USAGE
from tests.support.profiles import small

OOM = "Out of memory: Killed process 4242 (vllm) total-vm:99999kB"


@pytest.fixture
def owner(sparks):
    owner = sparks(2)
    owner.profile("llm", llm=small("vllm", nodes=2, env={"HF_TOKEN": "t0p/s3cr3t+value"}))
    owner.run("up", "llm")
    owner.wait(120)
    return owner


def incidents(owner):
    return owner.json("why")["incidents"]


def blame(owner):
    return [(one["cause"], one["node"]) for one in incidents(owner)]


def test_a_kill_is_explained_the_same_way_everywhere_and_its_kernel_line_is_not_used_twice(owner):
    assert "No incident was recorded" in owner.run("why").stdout and owner.status()["incidents"] == []
    owner["spark-b"].rank().say("its last line, with t0p\\/s3cr3t+value")
    owner["spark-b"].recorder.kernel_says("oom-kill", OOM)
    owner["spark-b"].kill()
    began = owner.now
    owner.hears("recovered")

    (one,) = incidents(owner)
    assert (one["workload"], one["cause"], one["node"], one["rank"]) == ("llm", "oom-kill", "spark-b", 1)
    assert one["time"] == pytest.approx(began) and began < one["ended"] <= owner.now
    assert owner.events("recovering")[0]["message"].startswith(f"{one['summary']}; relaunching")
    assert [action["kind"] for action in one["actions"]] == ["recovering", "ready"]
    assert "1 incident in 24h: llm at" in owner.run("status").stdout
    for words in (["why"], ["why", one["id"]], ["logs", "--previous"]):
        assert "its last line, with REDACTED" in owner.run(*words).stdout
    assert OOM in owner.run("why").stdout and "its last line" not in owner.run("logs").stdout
    assert "s3cr3t" not in str(files := owner.ask("collect")["files"])
    assert OOM in files["incidents/1.json"] and "ranks/llm-generation-1-rank-1-spark-b.log" in files

    owner["spark-b"].kill()
    owner.hears("recovered", 2)
    assert blame(owner) == [("exit", "spark-b"), ("oom-kill", "spark-b")]
    owner.kill_daemon()
    owner.wait(25 * HOUR)
    assert incidents(owner) == owner.status()["incidents"] == []
    assert len(owner.ask("api:incidents", since=0)["incidents"]) == 2
    assert "no incident 3" in owner.run("why", 3, exit=USAGE).stderr


def test_a_node_that_never_comes_back_is_explained_from_what_it_had_sent(owner):
    owner["spark-b"].strangers_memory = owner["spark-b"].memory().available - 4 * GIB
    owner.wait(40)
    owner["spark-b"].freeze()
    owner.wait(60)
    owner.crash()

    (one,) = incidents(owner)
    assert (one["cause"], one["node"], one["ended"], one["provisional"]) == ("freeze", "spark-b", None, True)
    assert (one["grew"]["name"], one["grew"]["workload"], one["memory"][-1][1]) == ("python", "", 4 * GIB)
    assert "keep python off spark-b" in one["advice"] and "until it answers again" in one["unknown"][0]

    assert " to 4.0 GiB available in the " in owner.run("why").stdout

    owner.run("down", exit=None)
    owner.kill_daemon()
    owner.wait(48 * HOUR)
    owner.start_daemon()
    owner["spark-b"].reboot()
    owner.wait(60)
    (one,) = owner.ask("api:incidents", since=0)["incidents"]
    assert one["summary"].startswith("spark-b froze or lost power, and was silent for 48h")
    assert one["ended"] and not one["served_again"] and not one["provisional"]


def test_a_node_that_was_only_out_of_reach_is_no_incident_and_one_that_stood_still_is(owner):
    owner["spark-b"].unplug()
    owner.wait(900)
    assert "has been out of reach" in owner.run("why").stdout
    owner["spark-b"].plug_in()
    owner.wait(60)
    assert incidents(owner) == []

    owner["spark-a"].freeze()
    owner.wait(900)
    owner["spark-a"].thaw()
    owner.wait(120)
    (one,) = incidents(owner)
    assert (one["cause"], one["node"], one["served_again"]) == ("freeze", "spark-a", True)
    assert one["ended"] - one["time"] == pytest.approx(900, abs=60)


def test_a_shutdown_that_first_ends_the_rank_is_a_reboot_once_the_node_is_back(owner):
    owner["spark-b"].rank().exit(-15)
    owner.hears("recovering")
    owner["spark-b"].power_off(cleanly=True)
    assert blame(owner) == [("exit", "spark-b")]
    owner.wait(90)
    owner["spark-b"].power_on()
    owner.hears("recovered")
    assert blame(owner) == [("reboot", "spark-b")]


def test_a_model_is_down_for_as_long_as_its_fallback_serves(owner):
    owner.profile("alone", spare=small("llama.cpp"))
    owner.profile("both", f"fallback: alone\nworkloads: {{llm: {small('vllm', nodes=2)}}}")
    owner.run("up", "both")
    owner.wait(60)
    owner["spark-b"].power_off()
    owner.wait_for(lambda: owner.workloads().get("spare") == "ready")
    owner.wait(300)
    assert [one["ended"] for one in incidents(owner)] == [None]
    owner["spark-b"].power_on()
    owner.wait_for(lambda: owner.workloads() == {"llm": "ready"})
    (one,) = incidents(owner)
    assert (one["cause"], one["node"], one["served_again"]) == ("freeze", "spark-b", True)
    assert "alone" in str(one["actions"]) and one["followed"] == []


def test_what_happened_while_no_daemon_ran_has_its_own_time_and_cause(owner):
    owner.kill_daemon()
    owner.wait(600)
    owner["spark-b"].recorder.kernel_says("xid", "NVRM: Xid (PCI:000f:01:00): 31, pid=1, name=vllm", 31)
    owner["spark-b"].rank().exit(1)
    began = owner.now
    owner.wait(5 * HOUR)
    owner.hears("recovered")
    (one,) = incidents(owner)
    assert (one["cause"], one["node"], one["time"]) == ("gpu-fault", "spark-b", pytest.approx(began))
    assert began - 600 <= one["memory"][0][0] and one["memory"][-1][0] <= began + 5


@pytest.mark.parametrize("damage", ["deleted", "garbage", "folder"])
def test_supervision_goes_on_whatever_becomes_of_the_history(owner, damage):
    owner.kill_daemon()
    (file := owner.home / "state/history.db").unlink()
    if damage == "garbage":
        file.write_text("not a database " * 1000)
    elif damage == "folder":
        file.mkdir()
    owner["spark-b"].kill()
    assert "rank 1 on spark-b was killed by signal 9" in owner.hears("recovering")["message"]
    status = owner.until("ready")
    assert [one["cause"] for one in status["incidents"]] == ["exit"] and blame(owner) == [("exit", "spark-b")]
    assert [damage != "deleted"] == ["history" in " ".join(status["notes"])]
    owner.run("history", exit=FAILED if damage == "folder" else 0)


def test_the_history_has_gaps_where_nothing_was_seen_and_the_controllers_times(sparks):
    owner = sparks(1)
    owner["spark-a"].recorder.skew = -7 * HOUR
    owner.profile("llm", llm=small("vllm"))
    spans = []
    for _ in range(2):
        owner.run("up", "llm")
        began = owner.now
        owner.wait(600)
        owner.run("down")
        spans.append((began - 40, owner.now + 5))
        owner.crash()
        owner.wait(600)
    found = owner.ask("api:history", since=owner.now - HOUR).result
    series = {(one["node"], one["workload"], one["name"]): one["points"] for one in found["series"]}
    for key in (("spark-a", None, "node_memory_available_bytes"), (None, "llm", "workload_requests")):
        inside = [[start <= time <= end for start, end in spans] for time, _ in series[key]]
        assert all(map(any, inside)) and all(map(any, zip(*inside, strict=True)))
    assert [one["text"].split()[0] for one in found["switches"]] == ["up", "down", "up", "down"]
    assert 'did you mean "spark-a"' in owner.run("history", "--node", "spark-x", exit=USAGE).stderr


def test_a_lost_rail_a_stuck_clock_and_a_serious_xid_degrade_a_running_model(owner):
    a, b = owner.sparks
    rails, b.gid_indexes = b.gid_indexes, dict(list(b.gid_indexes.items())[:1])
    assert "spark-b has lost the rail" in owner.until("degraded")["workloads"][0]["reasons"][0]
    b.gid_indexes = rails
    owner.until("ready")
    a.clock_mhz = 507
    assert "stuck at 507 MHz" in owner.until("degraded")["workloads"][0]["reasons"][0]
    a.clock_mhz = 2411
    a.recorder.kernel_says("xid", "NVRM: Xid (PCI:000f:01:00): 31, pid=1, name=other", 31)
    owner.wait(60)
    owner.until("ready")
    b.recorder.kernel_says("xid", "NVRM: Xid (PCI:000f:01:00): 119, pid=1, name=vllm", 119)
    owner.wait(900)
    owner.crash()
    assert (
        "spark-b: the GPU's firmware hung (Xid 119)" in owner.until("degraded")["workloads"][0]["reasons"][0]
    )
    assert len(owner.events("degraded")) == 3 and owner.starts() == [1, 1] and incidents(owner) == []


def test_events_are_chosen_by_time_kind_and_node(owner):
    def kinds(**query):
        return [event["kind"] for event in owner.ask("api:events", **query)["events"]]

    began = owner.now
    owner["spark-b"].kill()
    owner.hears("recovered")
    assert kinds(kind=["ready", "recovering"]) == ["ready", "recovering", "ready"]
    assert kinds(kind=["ready"], since=began) == kinds(kind=["ready"], until=began) == ["ready"]
    assert kinds(kind=["recovering"], node="spark-b") == ["recovering"]
    assert kinds(kind=["recovering"], node="spark-a") == []
    assert 'did you mean "recovering"' in owner.run("events", "--kind", "ready,recoverin", exit=USAGE).stderr
    assert "no node" in owner.run("events", "--node", "spark-*", exit=USAGE).stderr


def test_a_short_recording_is_not_drawn_over_the_hours_before_it(owner):
    for since in ([], ["--since", "1970-01-02"]):
        drawn = owner.run("history", *since).stdout
        assert "A column is 2s, and shows the lowest memory and clock of the 5s around it" in drawn
        assert "█" not in drawn.partition("tokens")[2]


def test_a_key_in_a_clients_name_or_in_a_failed_relaunch_is_masked(owner):
    key, home = "sk-" + "a1" * 12, Home.find(str(owner.home))
    home.gateway.mkdir(exist_ok=True)
    lost = [requests.RequestRecord(owner.now, key + end, "/", "llm", "llm", 502) for end in "xy"]
    (record := requests.open_requests(home)).run_here(lambda database: requests.add(database, lost))
    record.close()
    owner["spark-b"].kill()
    owner.hears("recovering")
    owner.daemon._real.context.events.record(EventKind.RETRY, f"401 for {key}", workload="llm")
    owner.hears("recovered")
    (one,) = incidents(owner)
    assert one["lost_requests"] == {"REDACTED": 2} and "401 for REDACTED" in str(one["actions"])


@pytest.mark.parametrize("word", ["3h", "llm", "1.5", "9" * 30])
def test_a_word_that_is_no_incidents_number_is_refused_with_the_way_to_give_a_time(sparks, word):
    assert "a time goes after --since" in sparks(1).run("why", word, exit=USAGE).stderr


def test_a_step_of_the_clock_during_an_investigation_is_not_taken_for_a_reboot(owner):
    spark = owner["spark-a"]
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    gate = spark.hold(ReadLog)
    spark.kill()
    owner.wait_for(lambda: gate.held)
    owner.loop.step_wall_clock(2 * 86400)
    gate.release()
    assert "killed by signal 9" in owner.hears("recovering")["message"]
