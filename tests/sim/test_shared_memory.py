"""A rank's files in /dev/shm go with it, however it ends, and nobody else's do."""

import json
import mmap
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sparkctl.wire import requests as wire
from tests.sim.agent import Agent
from tests.support.waiting import wait_until

SHM = Path("/dev/shm")
# It makes a segment and a semaphore as vLLM does, and then uses the files that it is told of.
ENGINE = """
import json, multiprocessing, multiprocessing.shared_memory, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: open(sys.argv[1] + ".term", "w").close())
segment = multiprocessing.shared_memory.SharedMemory(create=True, size=4096)
lock = multiprocessing.get_context("spawn").Lock()
report, *others = sys.argv[1:]
while not all(map(os.path.exists, others)):
    time.sleep(0.02)
opened = [open(path) for path in others]
with open(report + ".new", "w") as file:
    json.dump([os.getpid(), segment.name, "sem." + lock._semlock.name[1:]], file)
os.rename(report + ".new", report)
time.sleep(600)
"""


@pytest.fixture
def agent(start_sim):
    agent = Agent(start_sim(1).sparks[0])
    yield agent
    agent.close()


@pytest.fixture
def names():
    """Makes names in /dev/shm, and removes them afterwards."""
    made = []
    yield lambda prefix: made.append(SHM / f"{prefix}{os.urandom(6).hex()}") or made[-1]
    for path in made:
        path.unlink(missing_ok=True)


def start(agent, *others):
    script, report = agent.spark.home / "engine.py", agent.spark.home / "report.json"
    script.write_text(ENGINE)
    return agent.start("model", sys.executable, str(script), str(report), *map(str, others)), report


def own_files(report):
    wait_until(report.exists)
    pid, *names = json.loads(report.read_text())
    assert all((SHM / name).exists() for name in names)
    return pid, [SHM / name for name in names]


def test_a_stop_of_a_frozen_rank_removes_its_own_files_and_no_others(agent, names):
    older, shared, output, unrelated = names("psm_"), names("psm_"), names("result-"), names("psm_")
    older.touch()
    rank, report = start(agent, older, shared, output)
    unrelated.touch()
    output.touch()
    with shared.open("w+b") as file:
        file.truncate(4096)
        mapped = mmap.mmap(file.fileno(), 0)
    pid, own = own_files(report)
    os.killpg(pid, signal.SIGSTOP)
    assert agent.ask(wire.Stop(rank, 0.1)) == wire.Stopped(gone=True, killed=True)
    mapped.close()
    assert [path for path in own if path.exists()] == []
    assert all(path.exists() for path in (older, shared, output, unrelated))


def test_a_file_that_a_rank_makes_while_it_is_being_stopped_goes_too(agent, names):
    rank, report = start(agent, late := names("psm_"))
    folder = agent.state / "ranks" / rank
    wait_until(lambda: (folder / "shm.jsonl").exists())
    keeper = json.loads((folder / "process.json").read_text())["keeper"]
    os.kill(keeper, signal.SIGKILL)  # so that only the stop can see the file
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(agent.ask, wire.Stop(rank, 60))
        wait_until(Path(f"{report}.term").exists)
        late.touch()
        pid, _ = own_files(report)
        wait_until(lambda: late.name in (folder / "shm.jsonl").read_text())
        os.killpg(pid, signal.SIGKILL)
        assert stopping.result().gone
    assert not late.exists()


@pytest.mark.parametrize("keeper_too", [False, True])
def test_a_rank_that_is_killed_whole_leaves_nothing(agent, keeper_too):
    rank, report = start(agent)
    pid, own = own_files(report)
    folder = agent.state / "ranks" / rank
    notes = folder / "shm.jsonl"
    wait_until(lambda: notes.exists() and all(path.name in notes.read_text() for path in own))
    if keeper_too:
        os.kill(json.loads((folder / "process.json").read_text())["keeper"], signal.SIGKILL)
    os.killpg(pid, signal.SIGKILL)
    if keeper_too:
        assert agent.ask(wire.Stop(rank, 0)).gone
    wait_until(lambda: not any(path.exists() for path in own))
