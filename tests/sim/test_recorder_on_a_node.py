"""The recorder in the real guard, read through the real agent."""

import subprocess

from sparkctl.units import GIB
from sparkctl.wire.recording import ExamineRecording, ReadRecording
from tests.sim.agent import Agent
from tests.support.waiting import wait_until


def test_a_strangers_growth_is_recorded_without_its_arguments_and_outlives_a_power_cut(start_sim):
    spark = start_sim(1).sparks[0]
    agent, entries = Agent(spark), []

    def recorded(condition):
        def look():
            entries.extend(agent.ask(ReadRecording(entries[-1].number if entries else 0, 1)).entries)
            return [entry for entry in entries if condition(entry)]

        return wait_until(look)[-1]

    def listed(entry):
        return {one.workload: one for one in entry.memory.processes} if entry.memory else {}

    agent.hold("model", 60)
    before = recorded(lambda entry: "model" in listed(entry))
    gpu = recorded(lambda entry: entry.gpu).gpu
    assert (gpu.sample.mhz, gpu.celsius) == (2411, 59)
    assert recorded(lambda entry: entry.host).host.disk_free > 0

    stray = subprocess.Popen(["gpu-job", "--gib", "27", "--seconds", "60.125"], env=spark.env)
    after = recorded(lambda entry: "" in listed(entry))
    assert before.memory.available - after.memory.available == 27 * GIB
    assert (listed(after)[""].pid, listed(after)[""].grown) == (stray.pid, 27 * GIB)
    assert "60.125" not in repr([entry.memory and entry.memory.processes for entry in entries])

    spark.inject("reboot")
    stray.wait()
    agent.close()
    agent = Agent(spark)
    assert after in agent.ask(ReadRecording()).entries
    assert before in agent.ask(ExamineRecording(before_boot=True)).entries
    agent.close()
