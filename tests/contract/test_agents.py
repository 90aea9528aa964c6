"""Each case runs against the real agent on a simulated Spark, and against the agent in memory."""

import dataclasses
import json

import pytest

from sparkctl import wire
from sparkctl.engines import ENGINES
from sparkctl.node.host import NodeError
from sparkctl.policy.memory import SLACK, held_by
from sparkctl.wire import requests as asks
from sparkctl.wire.artifacts import ArtifactQuery, private_tag
from sparkctl.wire.caches import ClearTuning, OpenCache
from sparkctl.wire.guard import GuardSettings
from sparkctl.wire.ranks import Controller, Labels
from sparkctl.wire.recording import ExamineRecording, ReadRecording
from sparkctl.wire.services import Service, ServiceState
from tests.control.engines import VLLM_OVERHEAD
from tests.support.profiles import IMAGES

OURS, THEIRS = "ours", "theirs"
CHAT = "/v1/chat/completions"


def order(node, generation=1, *argv, cluster=OURS, workload="llm", item=None):
    return asks.Start(node.spec(Labels(cluster, workload, "identity", generation, 0, item), *argv))


def ended(node):
    (rank,) = node.wait_for(lambda: [rank for rank in node.ask(asks.WatchNode()).ranks if rank.gone])
    return rank


def own(node, listeners):
    """Simulated Sparks share the machine's sockets, so another test's may show."""
    return [(one.port, one.rank) for one in listeners if one.rank or one.address == node.address]


def refusal(node, request):
    with pytest.raises(NodeError) as refused:
        node.ask(request)
    return str(refused.value)


def test_a_new_node_runs_nothing_and_obeys_nobody(node):
    assert node.ask(asks.Hello()).wire_version == wire.VERSION
    state, facts = node.ask(asks.WatchNode()), node.ask(asks.Gather())
    assert (state.ranks, state.controller, facts.ranks, facts.controller) == ((), None, (), None)
    assert (facts.boot_id, facts.gpu.processes, facts.system) == (state.boot_id, (), None)
    assert facts.memory.total - facts.memory.available < 8 * 2**30
    assert own(node, node.ask(asks.FindListeners((8000,))).found) == []
    assert node.ask(asks.Http(node.address, 8000, "/health")) == asks.HttpReply(None, "Connection refused")


def test_a_rank_is_listed_from_its_start_until_its_stop_and_its_log_outlasts_it(node):
    quiet = node.ask(asks.WatchNode()).mark
    rank = node.ask(start := order(node))
    assert (rank.id, rank.labels, rank.running, rank.gone) == (start.spec.id, start.spec.labels, True, False)
    assert node.ask(start) == rank, "an order that is repeated starts nothing"
    state = node.ask(asks.WatchNode(quiet, wait=60))
    assert (state.ranks, state.guard_alive, state.controller) == ((rank,), True, Controller(OURS, {"llm": 1}))
    assert state.mark != quiet and node.ask(asks.WatchNode(state.mark, wait=0.3)).mark == state.mark

    node.say(rank.id, "one")
    first = node.ask(asks.ReadLog(rank.id, wait=60))
    assert (first.lines, first.offset, first.size) == (("one",), 4, 4)
    assert node.ask(asks.ReadLog(rank.id, first.offset)).lines == ()
    node.say(rank.id, "two")
    node.exit(rank.id, 7)
    dead = ended(node)
    assert (dead.running, dead.exit_code, dead.rebooted, dead.ended >= dead.started) == (
        False,
        7,
        False,
        True,
    )
    assert node.ask(asks.ReadLog(rank.id, first.offset, wait=60)).lines == ("two",)

    assert node.ask(asks.Stop(rank.id, 60, OURS)) == asks.Stopped(gone=True, killed=False)
    assert node.ask(asks.WatchNode()).ranks == ()
    assert [node.ask(asks.ReadLog(rank.id, tail=count)).lines for count in (0, 1, 9)] == [
        (),
        ("two",),
        ("one", "two"),
    ]
    assert refusal(node, asks.ReadLog("never-started"))


def test_a_rank_that_ignores_sigterm_is_killed_after_its_grace(node):
    heeding = node.ask(order(node, 1)).id
    assert node.ask(asks.Stop(heeding, 60, OURS)) == asks.Stopped(gone=True, killed=False)
    node.ignore_sigterm(deaf := node.ask(order(node, 2)).id)
    assert node.ask(asks.Stop(deaf, 0.1, OURS)) == asks.Stopped(gone=True, killed=True)
    assert node.ask(asks.Stop(deaf, 0.1, OURS)) == asks.Stopped(gone=True, killed=False)


def test_a_late_stale_or_second_start_is_refused(node):
    late = order(node, 1)
    assert node.ask(asks.Stop(late.spec.id, 0)).gone
    assert "was stopped before it started" in refusal(node, late)

    running = node.ask(order(node, 5)).id
    assert "of the same workload is still there" in refusal(node, order(node, 6))
    assert node.ask(order(node, 2, workload="other")).running
    node.ask(asks.Stop(running, 0, OURS))
    assert "stale" in refusal(node, order(node, 4))
    assert node.ask(order(node, 3, item=1)).running, "a job's number is no generation"
    assert node.ask(asks.WatchNode()).controller == Controller(OURS, {"llm": 6, "other": 2})


def test_another_controller_is_refused_until_it_takes_over_and_then_owns_the_ranks(node):
    rank = node.ask(order(node, 3))
    for request in (
        order(node, 4, cluster=THEIRS),
        asks.Stop(rank.id, 0, THEIRS),
        asks.PruneBuilds(THEIRS, ()),
    ):
        assert "another sparkctl" in refusal(node, request)

    assert [node.ask(asks.TakeOver(THEIRS)) for _ in range(2)] == [1, 0]
    state = node.ask(asks.WatchNode())
    assert state.controller == Controller(THEIRS, {"llm": 3})
    assert state.ranks == (
        dataclasses.replace(rank, labels=dataclasses.replace(rank.labels, cluster=THEIRS)),
    )
    assert "another sparkctl" in refusal(node, asks.Stop(rank.id, 0, OURS))
    assert node.ask(asks.Stop(rank.id, 0, THEIRS)).gone


def test_every_order_of_another_daemon_is_refused_and_its_questions_are_answered(node):
    rank = node.ask(order(node))
    node.ask(asks.Hello(THEIRS))
    for request in (
        asks.ControlService(Service("user_unit", "speech.service"), True, 1),
        asks.SetGuard(GuardSettings(watch=True)),
        asks.ArmGuard(),
        asks.Tune(clock_cap_mhz=2200),
        asks.Unload(rank.id),
        asks.Loaded(rank.id),
        asks.Stop(rank.id, 0),
        asks.DropCaches(),
        asks.Execute(("true",), 5),
        OpenCache(f"{node.home}/cache", empty=True),
        ClearTuning(f"{node.home}/cache"),
    ):
        assert "another sparkctl" in refusal(node, request)
    assert node.ask(asks.Gather()).ranks == node.ask(asks.WatchNode()).ranks == (rank,)

    for cluster in (OURS, None):
        node.ask(asks.Hello(cluster))
        assert node.ask(asks.Loaded(rank.id))


@pytest.mark.parametrize("damage", ["", '{"cluster": "ou', "[]", '{"cluster": 1}'])
def test_a_node_with_a_damaged_record_obeys_no_daemon_until_one_takes_it_over(real, damage):
    rank = real.ask(order(real, 3))
    (real.agent.state / "controller.json").write_text(damage)
    for cluster in (OURS, THEIRS):
        assert "cannot read whose orders" in refusal(real, order(real, 4, cluster=cluster, workload="other"))
    assert real.ask(asks.WatchNode()).controller.is_unknown
    real.ask(asks.TakeOver(OURS))
    state = real.ask(asks.WatchNode())
    assert (state.controller, state.ranks) == (Controller(OURS, {"llm": 3}), (rank,))


@pytest.mark.parametrize("cleanly", [True, False])
def test_a_reboot_ends_the_ranks_and_keeps_their_records_and_the_controller(node, cleanly):
    node.ask(order(node))
    before = node.ask(asks.WatchNode())
    node.reboot(cleanly=cleanly)
    after = node.ask(asks.WatchNode())
    assert (after.boot_id != before.boot_id, after.controller, after.guard_alive) == (
        True,
        before.controller,
        False,
    )
    assert [(rank.running, rank.gone, rank.rebooted) for rank in after.ranks] == [(False, True, True)]
    assert node.ask(asks.AskLastBoot()).clean is cleanly


def test_a_full_disk_refuses_a_start_and_a_take_over_and_still_allows_a_stop(node):
    rank, second = node.ask(order(node)), order(node, 2, workload="other")
    node.fill_disk()
    for request in (second, asks.TakeOver(THEIRS)):
        assert "File too large" in refusal(node, request)
    assert node.ask(asks.Stop(rank.id, 0, OURS)).gone


def test_a_model_takes_memory_answers_hangs_behind_its_health_and_gives_the_memory_back(node):
    idle = node.ask(asks.Gather()).memory
    flags = ("--host", node.address, "--port", "8000", "--gpu-memory-utilization", "0.5")
    rank = node.ask(order(node, 1, "vllm", "serve", f"{node.home}/models/small", *flags)).id

    def get(path, body=None, timeout=60):
        return node.ask(asks.Http(node.address, 8000, path, body and json.dumps(body), timeout, rank))

    node.wait_for(lambda: get("/health").status == 200)
    facts = node.ask(asks.Gather(ports=(8000, 8001)))
    assert own(node, facts.listeners) == [(8000, rank)]
    takes = idle.total / 2 + VLLM_OVERHEAD
    assert abs(held_by(facts, [rank]) - takes) < SLACK
    assert abs(idle.available - facts.memory.available - takes) < SLACK
    assert any("KV cache size" in line for line in node.ask(asks.ReadLog(rank)).lines)

    model = json.loads(get("/v1/models").body)["data"][0]["id"]
    question = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
    assert json.loads(get(CHAT, question).body)["usage"]["completion_tokens"] == 2
    load = ENGINES["vllm"].load(get("/metrics").body)
    assert (load.requests, load.generated, get("/nothing").status) == (0, 2, 404)

    node.hang()
    assert (get(CHAT, question, timeout=0.5), get("/health").status) == (
        asks.HttpReply(None, "timed out"),
        200,
    )
    node.kill()
    assert ended(node).exit_code == -9
    node.wait_for(lambda: idle.available - node.ask(asks.WatchNode()).memory.available < SLACK)
    assert own(node, node.ask(asks.FindListeners((8000,))).found) == []


def test_a_kept_program_outlasts_a_rebuild_until_it_is_pruned(node):
    def find(need):
        return node.ask(asks.Gather((need,))).artifacts[need.key]

    assert all(
        "is missing" in find(need).error
        for need in (ArtifactQuery("model", "/nowhere"), ArtifactQuery("image", "absent:1"))
    )
    image = find(tag := ArtifactQuery("image", IMAGES["vllm"]))
    assert node.ask(asks.Keep(tag, image.location, image.content))
    assert private_tag(image.content) in find(ArtifactQuery("image", image.location)).tags

    old = find(need := ArtifactQuery("program", f"{node.home}/flare/flare"))
    pinned = dataclasses.replace(need, pinned=old.content)
    assert node.ask(asks.Keep(need, old.location, old.content))
    assert find(pinned) == old
    node.rebuild()
    assert find(need).content not in (None, old.content)
    assert (find(pinned).content, find(pinned).kept) == (old.content, True)
    assert node.ask(asks.PruneBuilds(OURS, (image.content,))) == 1
    assert find(pinned) == find(need)


def test_a_service_is_started_weighed_and_stopped_and_one_that_is_not_there_is_named(node):
    speech, absent = Service("user_unit", "speech.service"), Service("user_unit", "speach.service")
    assert node.ask(asks.LookAtServices((speech, absent))).found == {
        speech.key: ServiceState(False),
        absent.key: ServiceState(False, error="there is no user unit speach.service"),
    }
    assert "cannot start" in refusal(node, asks.ControlService(absent, True, 10))
    assert node.ask(asks.ControlService(speech, True, 10)) == ServiceState(True)
    node.wait_for(lambda: node.ask(asks.Gather(services=(speech,))).services[speech.key].memory > 4 * 2**30)
    assert node.ask(asks.ControlService(speech, False, 10)) == ServiceState(False)


def test_the_agent_in_memory_fails_on_a_request_that_it_does_not_know(memory):
    with pytest.raises(NotImplementedError, match="Request"):
        memory.ask(asks.Request())


def test_a_node_records_while_a_rank_runs_and_gives_each_entry_once(node):
    def entries(after, wait=0.0):
        return node.ask(ReadRecording(after, wait)).entries

    after = 0
    while earlier := entries(after):
        after = earlier[-1].number
    node.ask(order(node))
    found = node.wait_for(lambda: [entry for entry in entries(after, 1) if entry.memory])[-1]
    assert found.memory.available > 0 and all(
        entry.number > found.number for entry in entries(found.number, 1)
    )
    examined = node.ask(ExamineRecording(after=after))
    assert found in examined.entries and examined.booted <= found.time <= examined.now
    assert (examined.boot_id, examined.stopped) == (node.ask(asks.WatchNode()).boot_id, ())
