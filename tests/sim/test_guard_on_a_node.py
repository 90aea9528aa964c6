"""The guard, the agent and the stand-ins together: what is interrupted, stopped, tuned and recorded."""

import json
import os
import signal

import pytest

from sparkctl.node.host import NodeError
from sparkctl.node.keeper import KILL_CONTAINER
from sparkctl.node.processes import process
from sparkctl.wire import requests as wire
from sparkctl.wire.guard import GuardSettings
from sparkctl.wire.ranks import Unloader
from sparkctl.wire.services import Service
from tests.sim.agent import Agent
from tests.sim.driving import available, get, http, loopback, memory_gib, render, run
from tests.support.waiting import wait_until

GIB = 2**30
CLASSES = {"comfy": "burst", "job": "burst"}


@pytest.fixture
def agent(start_sim):
    agent = Agent(start_sim(1).sparks[0])
    assert agent.ask(wire.SetGuard(GuardSettings(classes=CLASSES)))
    yield agent
    agent.close()


def recorded(agent, action, saying=""):
    def found():
        return [
            record for record in agent.news().guard if record.action == action and saying in record.message
        ]

    wait_until(found)
    return found()[0]


def test_a_runaway_render_is_interrupted_and_its_queue_cleared(agent):
    model, (rank, url) = agent.hold("model", 100), agent.comfyui()
    idle = available(agent.spark)
    render(url, gib=8, gib_per_second=2)
    render(url, seconds=600)
    record = recorded(agent, "unload")
    wait_until(lambda: available(agent.spark) == idle)
    assert get(f"{url}/prompt")["exec_info"]["queue_remaining"] == 0
    assert record.workload == "comfy"
    assert record.samples[0].available > record.samples[-1].available
    assert agent.rank(model).running and agent.rank(rank).running


def test_a_deaf_render_is_stopped_and_its_late_memory_spares_the_model(agent):
    model, (rank, url) = agent.hold("model", 100), agent.comfyui()
    agent.spark.inject("late-memory", seconds=1)
    agent.spark.inject("ignore-sigterm")
    render(url, gib=9, gib_per_second=1.5, deaf=True)
    wait_until(lambda: not agent.rank(rank).running)
    assert agent.rank(rank).ending.startswith("was stopped by the memory guard: ")
    wait_until(lambda: available(agent.spark) > 15)
    assert agent.rank(model).running
    assert not agent.spark.record("exhausted")


def test_the_memory_of_a_stopped_job_is_taken_out_of_the_drivers_pool(agent):
    agent.spark.inject("driver", version="595.58.03")
    model, job = agent.hold("model", 90), agent.hold("job", 15)
    agent.spark.inject("memory", available=1, free=1.5)
    recorded(agent, "drop-caches", "the driver keeps the memory that was freed")
    assert available(agent.spark) > 15
    assert agent.rank(model).running and agent.rank(job).evicted


def test_a_container_is_stopped_and_a_small_process_is_not(agent):
    small = agent.start("job", "sleep", "600")
    docker = (
        "docker run -d --network host --gpus all --name model -v {0}/models:/models {1} -m /models/small.gguf"
    )
    argv = [
        word.format(agent.spark.home, "ghcr.io/ggml-org/llama.cpp:server-cuda") for word in docker.split()
    ]
    model = agent.run("model", *argv, "--host", agent.spark.address, container="model")
    agent.spark.inject("memory", available=1)
    wait_until(lambda: not agent.rank(model).running)
    assert "1.0 GiB of memory was available" in agent.rank(model).evicted
    assert agent.rank(small).running


def test_a_containers_keeper_kills_it_for_a_guard_that_cannot_reach_docker(agent):
    docker = "docker run -d --network host --name job --entrypoint sleep lmsysorg/sglang:latest 600"
    job = agent.start("job", *docker.split(), container="job")
    os.kill(json.loads((agent.state / "ranks" / job / "process.json").read_text())["keeper"], KILL_CONTAINER)
    wait_until(lambda: agent.rank(job).exit_code == 137)


def test_watch_only_reports_until_the_setting_changes(agent):
    agent.ask(wire.ArmGuard(GuardSettings(watch=True)))
    model = agent.hold("model", 20)
    agent.spark.inject("memory", available=1)
    recorded(agent, "warn", "would stop model")
    assert agent.rank(model).running
    agent.ask(wire.SetGuard(GuardSettings()))
    wait_until(lambda: agent.rank(model).evicted)


def test_memory_that_is_mostly_cache_is_reclaimed_beside_a_render(agent):
    agent.comfyui()
    agent.spark.inject("memory", available=15.8, free=1)
    recorded(agent, "drop-caches", "only 1.0 GiB was free")
    assert memory_gib(agent.spark, "MemFree") > 15


def test_a_server_that_does_not_answer_does_not_hold_the_guard_up(agent):
    rank, _ = agent.comfyui()
    os.kill(agent.spark.running()[0]["pid"], signal.SIGSTOP)
    agent.spark.inject("memory", available=2.8)
    recorded(agent, "warn", "could not interrupt and unload comfy")
    wait_until(lambda: not agent.rank(rank).running)


def test_a_guard_that_died_is_noticed_and_replaced(agent):
    assert not agent.news().guard_alive
    agent.hold("model", 20)
    before = agent.news()
    os.kill(int((agent.state / "guard.lock").read_text()), signal.SIGKILL)
    assert not agent.ask(wire.WatchNode(before.mark, before.guard_offset, 20)).guard_alive
    assert agent.ask(wire.SetGuard(GuardSettings()))
    assert agent.news().guard_alive


def test_the_guard_of_another_version_is_replaced_and_the_rank_runs_on(agent):
    model, lock = agent.hold("model", 20), agent.state / "guard.lock"
    older = int(lock.read_text())
    newer = Agent(agent.spark, "newer.pyz")
    assert newer.ask(wire.SetGuard(GuardSettings()))
    wait_until(lambda: int(lock.read_text()) != older)
    successor = int(lock.read_text())
    assert process(older) is None and agent.rank(model).running
    assert newer.ask(wire.ArmGuard(GuardSettings())) and int(lock.read_text()) == successor
    newer.close()
    agent.spark.inject("memory", available=1)
    wait_until(lambda: agent.rank(model).evicted)


def test_ollama_gives_its_models_back(agent):
    address = loopback(agent.spark)
    rank = agent.run("ollama", "ollama", "serve", unloader=Unloader("ollama", address, 11434))
    idle = available(agent.spark)
    for model in ("small", "gpt-oss:20b"):
        http(f"http://{address}:11434/api/generate", {"model": model, "prompt": "Hello"})
    assert agent.ask(wire.Unload(rank))
    assert available(agent.spark) == idle


def test_tuning_is_applied_once_for_each_boot_and_reports_its_cost(agent):
    tune = wire.Tune(4 * GIB, 2200)
    reserve, cap = agent.ask(tune).changes
    assert "costs 7.2 GiB of available memory" in reserve
    assert "2200 MHz" in cap
    assert agent.ask(tune) == wire.Tuned((), ())
    agent.spark.hardware.reboot()
    agent.spark.inject("no-sudo")
    assert ["a password is required" in problem for problem in agent.ask(tune).problems] == [True, True]
    agent.spark.fix()
    assert len(agent.ask(tune).changes) == 2


def test_a_reserve_that_would_starve_the_node_is_refused(agent):
    assert "choose between" in agent.ask(wire.Tune(100 * GIB)).problems[0]
    agent.spark.inject("memory", available=7)
    assert "would take about" in agent.ask(wire.Tune(4 * GIB)).problems[0]
    assert not agent.spark.record("min_free")


def test_services_are_counted_stopped_and_started(agent):
    run(agent.spark, "docker run -d --network host --name mine --entrypoint sleep lmsysorg/sglang:latest 600")
    speech = Service("user_unit", "speech.service")
    for service in (Service("container", "mine"), Service("unit", "ollama.service"), speech):
        for running in (False, True):
            assert agent.ask(wire.ControlService(service, running, 1)).running is running
            assert agent.ask(wire.LookAtServices((service,))).found[service.key].running is running
    facts = agent.ask(wire.Gather(services=(speech,)))
    assert [process.rank for process in facts.gpu.processes] == [speech.key]
    assert 6 * GIB < facts.services[speech.key].memory < 7 * GIB


@pytest.mark.parametrize("kind", ["unit", "container"])
def test_a_service_that_is_not_there_is_named_and_a_name_is_never_an_option(agent, kind):
    (absent,) = agent.ask(wire.LookAtServices((Service(kind, "absent"),))).found.values()
    assert (absent.running, absent.error) == (False, f"there is no {kind} absent")
    for name in ("--all", "*"):
        (state,) = agent.ask(wire.LookAtServices((Service(kind, name),))).found.values()
        assert state.running is None
        with pytest.raises(NodeError, match="is not the name"):
            agent.ask(wire.ControlService(Service(kind, name), False, 1))


def test_many_jobs_leave_few_records_and_keep_the_models(agent):
    model = agent.start("model", "true")
    agent.ask(wire.Stop(model, 0))
    first = agent.state / "ranks" / model
    for number in range(100):  # copied, which is quicker than running them
        folder, spec = first.with_name(f"job-{number}"), json.loads((first / "spec.json").read_text())
        folder.mkdir()
        spec["labels"]["workload"] = "job"
        (folder / "spec.json").write_text(json.dumps(spec))
        (folder / "cleared").touch()
    agent.start("job", "true")
    assert first.exists()
    assert len(list(first.parent.iterdir())) <= 32
