"""The web page: the size of its first load, the time to draw a month, and the cost of ten open tabs."""

import contextlib
import statistics
import time

import psutil

from benchmarks.places import daemon_of, simulated
from benchmarks.timing import cpu_clock
from sparkctl.home import Home
from sparkctl.sim.past import write_past
from tests.support.browser import LAPTOP, chromium, new_tab
from tests.support.profiles import small
from tests.support.web import free_port

NODES, TABS, TRIALS = 4, 10, 5
# A whole number of the nodes' own cycles, which are 5 and 15 s long.
WATCHED_FOR = 15
# From the click to the frame after the one in which all four charts are there.
DRAW_A_MONTH = """async () => {
  const [began, frame] = [performance.now(), () => new Promise(requestAnimationFrame)];
  [...document.querySelectorAll("button")].find((one) => one.textContent === "30 d").click();
  do await frame(); while (document.querySelectorAll(".plot canvas").length < 4);
  await frame();
  return (performance.now() - began) / 1000;
}"""


def verdict(what, figure, limit, unit):
    print(
        f"{what}: {figure:.3g} {unit}, against under {limit:g}: {'met' if figure < limit else 'MISSED'}",
        flush=True,
    )


def first_load(page, link):
    requests = []
    page.on("requestfinished", lambda request: requests.append(request))
    page.goto(link)
    page.get_by_role("heading", name="it is ready.").wait_for()
    finished = list(requests)
    sent = sum(one.sizes()["responseBodySize"] + one.sizes()["responseHeadersSize"] for one in finished)
    verdict(f"the first load, in {len(finished)} requests with their headers", sent / 1000, 200, "KB")
    plain = sum(len(one.response().body()) for one in finished)
    verdict("the same, uncompressed", plain / 1000, 200, "KB")


def a_month(page):
    page.get_by_role("link", name="History").click()
    times = []
    for _ in range(TRIALS):
        page.get_by_role("button", name="1 h").click()
        page.locator(".plot canvas").first.wait_for()
        times.append(page.evaluate(DRAW_A_MONTH))
    verdict(f"a month of {NODES} nodes, from the click", statistics.median(times), 1, "s")


def reads_on_the_nodes(owner):
    """Count the agents' calls of read(), with those of the programs that they have run."""
    total = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(spark.owns(process.pid) for spark in owner.sparks) and ".pyz" in " ".join(
                process.cmdline()
            ):
                total += process.io_counters().read_count
    return total


def cost(owner):
    clock = cpu_clock(daemon_of(owner))
    seconds, reads = clock(), reads_on_the_nodes(owner)
    time.sleep(WATCHED_FOR)
    return 100 * (clock() - seconds) / WATCHED_FOR, reads_on_the_nodes(owner) - reads


def main():
    with simulated(NODES) as owner, chromium() as browser:
        write_past(Home.find(str(owner.home)), [spark.name for spark in owner.sparks], time.time(), days=30)
        owner.configure(web={"listen": free_port()})
        owner.profile("it", llm=small("vllm", nodes=NODES))
        owner.run("up", "it")
        link, page = owner.json("web")["url"], new_tab(browser, LAPTOP)
        first_load(page, link)
        a_month(page)
        context = page.context
        page.close()
        cpu_alone, reads_alone = cost(owner)
        for _ in range(TABS):  # without a screen, every tab counts as visible
            (tab := context.new_page()).goto(link.partition("#")[0])
            tab.get_by_text("Live", exact=True).wait_for()
        cpu, reads = cost(owner)
        print(f"the daemon: {cpu_alone:.2f}% of a core alone, and {cpu:.2f}% with {TABS} visible tabs")
        verdict("the tabs' share", cpu - cpu_alone, 3, "% of a core")
        print(f"the nodes: {reads_alone} reads alone, and {reads} with the tabs")
        verdict("more reading, where two quiet spells differ too", 100 * (reads / reads_alone - 1), 10, "%")


if __name__ == "__main__":
    main()
