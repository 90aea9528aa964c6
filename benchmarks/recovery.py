"""From a killed rank to a model that serves again, on two nodes of the lab whose engines load at once."""

import time

from benchmarks.places import enter_the_hub, in_the_lab
from benchmarks.timing import show
from tests.support.profiles import small
from tests.support.waiting import wait_until

TRIALS = 7
WORKLOADS = {
    "Flare": small("flare", build={"binary": "~/flare/flare"}),
    "vLLM": small("vllm"),
    "vLLM in Docker": small("vllm", in_docker=True),
    "SGLang": small("sglang"),
}


def kill_to_serving(owner, victim):
    """By the head's own record, so that asking does not slow what is measured."""
    head = owner.sparks[0]
    readies = len(head.record("ready"))
    killed = time.time()
    victim.inject("kill-rank")
    ready = wait_until(lambda: head.record("ready")[readies:], "the model to come back")[0]
    owner.until("ready")
    return ready["time"] - killed


def main():
    enter_the_hub("benchmarks.recovery")
    with in_the_lab(2) as owner:
        for name, workload in WORKLOADS.items():
            owner.profile("it", llm=workload | {"nodes": 2, "recovery": {"limit": 2 * TRIALS}})
            owner.run("up", "it")
            for rank, victim in enumerate(owner.sparks):
                show(f"{name}, rank {rank} killed", [kill_to_serving(owner, victim) for _ in range(TRIALS)])


if __name__ == "__main__":
    main()
