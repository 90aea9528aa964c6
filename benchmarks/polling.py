"""Ten clients that each ask for `status` once a second, with a model on four simulated Sparks."""

import contextlib
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.places import daemon_of, simulated
from benchmarks.recovery import kill_to_serving
from benchmarks.timing import cpu_clock, seconds, show
from sparkctl.client import Client
from tests.support.profiles import small

CLIENTS = 10
WATCHED_FOR = 20
ROUNDS = 3
KILLS = 7
# For the clients to reach their pace.
LEAD = 3


@contextlib.contextmanager
def polling(owner, clients):
    """Yields each request's seconds. The clients are spread over the second and keep to it, which costs the most."""
    done, waits, began = threading.Event(), [], time.monotonic()

    def poll(number):
        client, turn = Client(owner.home), began + number / clients
        while not done.wait(turn - time.monotonic()):
            waits.append(seconds(client.status))
            turn += 1

    with ThreadPoolExecutor(CLIENTS) as pool:
        polls = pool.map(poll, range(clients))
        try:
            time.sleep(LEAD)
            waits.clear()
            yield waits
        finally:
            done.set()
        list(polls)


def cost(owner, clients):
    clock = cpu_clock(daemon_of(owner))
    with polling(owner, clients) as waits:
        before = clock()
        time.sleep(WATCHED_FOR)
        said = f"{clients} clients: {(clock() - before) / WATCHED_FOR:.2%} of a core"
        if waits:
            said += f", {len(waits)} answers, after {statistics.median(waits):.3f} s and at most {max(waits):.3f} s"
    print(said, flush=True)


def main():
    with simulated(4) as owner:
        owner.profile("it", llm=small("vllm", nodes=4, recovery={"limit": 2 * KILLS}))
        owner.run("up", "it")
        for clients in (0, CLIENTS) * ROUNDS:
            cost(owner, clients)
        recoveries = {0: [], CLIENTS: []}
        for clients in (0, CLIENTS) * KILLS:
            with polling(owner, clients):
                recoveries[clients].append(kill_to_serving(owner, owner.sparks[1]))
        for clients, times in recoveries.items():
            show(f"a recovery with {clients} clients", times)


if __name__ == "__main__":
    main()
