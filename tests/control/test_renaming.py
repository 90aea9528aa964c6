"""A node is a machine, and its name in cluster.yaml is a label."""

import pytest

from sparkctl.store.renaming import HINTS
from sparkctl.wire.recording import ExamineRecording
from tests.control.engines import GIB
from tests.control.owner import REFUSED
from tests.control.spark import Unit
from tests.support.profiles import small

# Longer than any pause between two attempts of supervision.
A_WHILE = 40
FALSE_ALARMS = ("rebooted", "unreachable", "waiting", "recovering", "stopping", "guard")
RENAMED = ["spark-a", {"name": "worker", "ssh": "spark-b"}]
SWAPPED = [{"name": "spark-b", "ssh": "spark-a"}, {"name": "spark-a", "ssh": "spark-b"}]
MOVED = ["spark-a", {"name": "worker", "ssh": "new-address"}]
COPIES = {"engine": "ollama", "nodes": 2}


def places(owner, workload):
    [found] = (one for one in owner.status()["workloads"] if one["name"] == workload)
    return [rank["node"] for rank in found["ranks"]]


def up(owner):
    owner.aliases["new-address"] = "spark-b"
    owner.profile("it", llm=small("vllm", nodes=2), copies=COPIES)
    owner.run("up", "it")
    return owner.ranks()


def begin_a_job(owner, node):
    owner.profile("batch", f"job: {{nodes: [{node}]}}")
    job = owner.begin("run", profile="batch", command=["render"])
    return job, owner.wait_for(lambda: owner[node].running("job"))[0]


@pytest.mark.parametrize("seen_by", ["the timer", "a command", "the next daemon"])
@pytest.mark.parametrize(
    ("nodes", "names"),
    [(RENAMED, ["spark-a", "worker"]), (SWAPPED, ["spark-b", "spark-a"]), (MOVED, ["spark-a", "worker"])],
    ids=["renamed", "swapped", "moved"],
)
def test_new_names_disturb_nothing_and_the_release_stays_the_same(owner, nodes, names, seen_by):
    ranks = up(owner)
    owner.run("releases", "mark", 1, "good")
    if seen_by == "the next daemon":
        owner.kill_daemon()
    owner.configure(nodes=nodes)
    if seen_by == "the timer":
        owner.hears("renamed")

    status = owner.status()
    assert (status["state"], status["notes"], [one["name"] for one in status["nodes"]]) == (
        "ready",
        [],
        names,
    )
    assert places(owner, "llm") == places(owner, "copies") == names
    again = owner.json("up")
    assert (again["changed"], again["release"], again["known_good"]) == (False, 1, True)
    owner.wait(A_WHILE)
    assert (owner.ranks(), owner.kinds(*FALSE_ALARMS)) == (ranks, [])

    owner["spark-b"].kill("llm")
    owner.hears("recovered")
    assert f"rank 1 on {names[1]}" in owner.events("recovering")[0]["message"]
    assert [spark.rank("llm").labels.rank for spark in owner.sparks] == [0, 1]


def test_up_right_after_a_node_got_a_new_name_and_address_relaunches_nothing(owner):
    ranks = up(owner)
    owner.configure(nodes=MOVED)
    assert (owner.json("up")["changed"], owner.ranks()) == (False, ranks)


def test_what_was_stored_about_a_node_follows_the_machine(owner):
    speech = {"engine": "external", "user_unit": "speech.service", "control": True, "nodes": ["spark-b"]}
    unit = owner["spark-b"].units["user_unit:speech.service"] = Unit(GIB)
    owner.profile("services", speech=speech)
    owner.configure(base="services")
    owner.profile("old", llm=small("vllm", nodes=["spark-b"]))
    owner.run("up", "old")
    owner.profile("it", copies=COPIES | {"exclusive": True, "recovery": {"limit": 0}})
    owner.run("up", "it")
    owner["spark-b"].guard_stops("copies")
    owner.hears("failed")
    assert not unit.running

    owner.configure(nodes=RENAMED, base="services")
    owner.hears("renamed")
    owner.wait(A_WHILE)
    assert [bool(node["guard_action"]) for node in owner.status()["nodes"]] == [False, True]
    assert (len(owner.events("guard")), owner["spark-b"].running()) == (1, [])
    stored = owner.daemon._store._db.execute("SELECT key, value FROM settings").fetchall()
    named = {key for key, value in stored if "spark-b" in key + value and not key.startswith(HINTS)}
    assert named == {"cluster", "machines", "boot:worker", "budget:copies@worker"}, "only inside of values"

    owner.run("back")
    assert (places(owner, "llm"), owner["spark-b"].workloads(), unit.running) == (["worker"], ["llm"], True)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("nodes", [RENAMED, SWAPPED, MOVED], ids=["renamed", "swapped", "moved"])
def test_during_a_job_the_old_names_hold_and_the_model_comes_back(owner, nodes, crash):
    up(owner)
    owner.profile("other", llm=small("vllm", nodes=["spark-a"]))
    _, program = begin_a_job(owner, "spark-a")
    owner.configure(nodes=nodes)
    if crash:
        owner.crash()
    assert "has to wait for the running operations" in owner.status()["notes"][0]
    assert "add --queue" in owner.run("up", "other", "--add", exit=REFUSED).stderr

    program.exit(0)
    owner.hears("renamed")
    owner.until("ready")
    assert [spark.rank("llm").labels.rank for spark in owner.sparks] == [0, 1]
    assert not owner.kinds("rebooted", "unreachable", "recovering")


def test_a_queued_command_takes_its_turn_with_the_new_names(owner):
    owner.profile("it", llm=small("vllm", nodes=["worker"]))
    _, program = begin_a_job(owner, "spark-a")
    owner.configure(nodes=RENAMED)
    owner.run("up", "it", "--queue", "--no-wait")
    program.exit(0)
    owner.hears("renamed")
    owner.until("ready")
    assert [spark.workloads() for spark in owner.sparks] == [[], ["llm"]]


def test_a_node_that_is_removed_during_a_job_is_still_the_way_back(owner):
    up(owner)
    job, program = begin_a_job(owner, "spark-a")
    owner.configure(nodes=["spark-a"])
    owner.wait(10)
    program.exit(0)
    assert owner.finish(job)["state"] == "ready"


def test_a_recovery_that_is_loading_goes_on_under_the_new_names(owner):
    up(owner)
    owner["spark-b"].load_seconds = 100
    owner["spark-b"].kill("llm")
    loading = owner.wait_for(lambda: owner["spark-b"].running("llm"))
    owner.configure(nodes=SWAPPED)
    owner.until("ready")
    assert (owner["spark-b"].running("llm"), places(owner, "llm")) == (loading, ["spark-b", "spark-a"])


def test_a_name_that_is_given_to_another_machine_does_not_take_the_ranks_with_it(sparks):
    owner = sparks(3)
    owner.configure(nodes=["spark-a", "spark-b"])
    ranks = up(owner)
    owner.configure(nodes=["spark-a", {"name": "spark-b", "ssh": "spark-c"}])
    status = owner.status()
    assert (status["state"], places(owner, "llm")) == ("ready", ["spark-a", "spark-b-former"])
    assert "differs from what runs" in status["notes"][0]
    owner.wait(A_WHILE)
    assert (owner.ranks(), owner.kinds(*FALSE_ALARMS)) == (ranks, [])

    owner.run("up")
    assert [bool(spark.running()) for spark in owner.sparks] == [True, False, True]
    owner.wait(5)
    assert [node["name"] for node in owner.status()["nodes"]] == ["spark-a", "spark-b"]


def test_a_new_address_of_the_same_machine_is_no_event(owner):
    ranks = up(owner)
    owner.configure(nodes=["spark-a", {"name": "spark-b", "ssh": "new-address"}])
    owner.wait(A_WHILE)
    assert (owner.status()["state"], owner.ranks(), owner.kinds("renamed", *FALSE_ALARMS)) == (
        "ready",
        ranks,
        [],
    )


@pytest.mark.parametrize("reconnecting", [["spark-a", "spark-b"], ["spark-a"]])
def test_destinations_that_swap_their_machines_are_found_out_at_the_login(owner, reconnecting):
    ranks = up(owner)
    owner.aliases |= {"spark-a": "spark-b", "spark-b": "spark-a"}
    for name in reconnecting:
        owner[name].network.reset()
    owner.wait(A_WHILE)
    assert (owner.ranks(), owner.kinds("rebooted", "recovering", "stopping")) == (ranks, [])
    if len(reconnecting) == 1:
        assert "leads to spark-b, and no longer to spark-a" in owner.status()["nodes"][0]["reason"]
        owner["spark-b"].network.reset()
    owner.until("ready")
    assert (owner.ranks(), places(owner, "llm")) == (ranks, ["spark-b", "spark-a"])


def test_a_replaced_spark_is_named_as_such_and_not_as_rebooted(sparks):
    owner = sparks(3)
    owner.configure(nodes=["spark-a", "spark-b"])
    up(owner)
    owner.aliases["spark-b"] = "spark-c"
    owner["spark-b"].network.cut("sent back")
    owner.hears("recovered", 2)
    [replaced] = (
        one for one in owner.events("warning") if "is another machine than before" in one["message"]
    )
    assert replaced["node"] == "spark-b"
    assert (owner.until("ready")["release"], owner.kinds("rebooted")) == (1, [])


def test_on_a_full_disk_the_old_names_hold(owner):
    ranks = up(owner)
    owner.fill_disk()
    owner.configure(nodes=SWAPPED)
    assert "see that its disk has room" in owner.status()["notes"][0]
    assert places(owner, "llm") == ["spark-a", "spark-b"]
    owner.fill_disk(False)
    owner.hears("renamed")
    assert (owner.status()["state"], owner.ranks()) == ("ready", ranks)


def test_logs_are_followed_across_a_swap(owner):
    up(owner)
    following = owner.begin("logs", workload="llm", rank=1, lines=0, follow=True)
    owner.wait(1)
    owner.configure(nodes=SWAPPED)
    owner.hears("renamed")
    owner["spark-b"].rank("llm").say("still here")
    [piece] = owner.wait_for(lambda: [one for one in following.messages if "still here" in one["lines"]])
    assert piece["node"] == "spark-a"


def test_what_the_guard_did_while_no_daemon_ran_is_an_event_and_no_progress(owner):
    up(owner)
    owner.kill_daemon()
    owner["spark-b"].guard_stops("llm")
    owner.wait(1000)
    assert not owner.ask("up", None, profile="it").said("guard")
    assert len(owner.events("guard")) == 1


@pytest.mark.parametrize("crash", [False, True])
def test_the_history_and_an_open_incident_follow_the_machine(owner, crash):
    up(owner)
    owner["spark-b"].strangers_memory = 7 * GIB
    owner.wait(150)
    owner["spark-b"].freeze()
    owner.wait_for(lambda: owner.status()["incidents"])
    owner.wait(150)

    def history(node):
        series = owner.json("history", "--node", node)["series"]
        return [one["points"][:3] for one in series if one["name"] == "node_memory_available_bytes"]

    before = [history("spark-a"), history("spark-b")]
    if crash:
        owner.kill_daemon()
    owner.configure(nodes=SWAPPED)
    owner.status()
    assert [history("spark-b"), history("spark-a")] == before and before[0] != before[1]
    owner["spark-b"].reboot()
    owner.until("ready")
    incidents = owner.ask("api:incidents", since=0)["incidents"]
    assert {(one["cause"], one["node"], one["provisional"]) for one in incidents} == {
        ("freeze", "spark-a", False)
    }


def test_a_renaming_in_the_middle_of_an_investigation_does_not_bring_the_old_name_back(owner):
    up(owner)
    spark = owner["spark-b"]
    owner.run("pause")
    spark.freeze()
    owner.wait_for(lambda: owner.status()["incidents"])
    gate = spark.hold(ExamineRecording)
    spark.reboot()
    owner.wait_for(lambda: gate.held)
    owner.configure(nodes=RENAMED)
    owner.status()
    gate.release()
    owner.wait(A_WHILE)
    spark.reboot()
    owner.wait(A_WHILE)
    assert {one["node"] for one in owner.ask("api:incidents", since=0)["incidents"]} == {"worker"}
