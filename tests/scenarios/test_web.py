"""The web page in a real browser. The steps are one test, so that they share one cluster and one browser."""

import json
import re
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from sparkctl.home import Home
from sparkctl.sim.past import write_past
from tests.support.browser import LAPTOP, PHONE, chromium, new_tab
from tests.support.manual import ROOT
from tests.support.profiles import small
from tests.support.web import free_port, send

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
SECRET = "an-inline-secret"
SCREENS = {
    "now": "Nodes",
    "history": "Tokens by client",
    "incidents/1": "The minutes before",
    "builds": "Speed against KV cache",
    "builds/difference?from=1&to=2": "What changed",
    "activity/events": "recovered",
    "activity/logs": "Following",
    "activity/jobs": "batch",
}


class Visit:
    """An owner with a phone, which notes each error of the page and each request that it makes."""

    def __init__(self, owner, browser):
        self.owner, self.browser, self.page = owner, browser, new_tab(browser, PHONE)
        self.port, self.errors, self.requested = free_port(), [], []
        self.url, self.dialog = f"http://127.0.0.1:{self.port}/", self.page.get_by_role("dialog")
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("console", lambda said: "Security Policy" in said.text and self.errors.append(said.text))
        self.page.on("request", lambda request: self.requested.append(request.url))

    def link(self, *options):
        return json.loads(self.owner.run_in_process("web", "--json", *options).stdout)["url"]

    def trade(self, link):
        return send(self.url, "POST", "/api/v1/web/session", link.partition("#code=")[2]).status

    def go(self, place):
        self.page.goto(f"{self.url}#/{place}")

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).first.click()

    def confirm(self, name, stops):
        expect(self.dialog.locator(".plan li").first).to_contain_text(f"Stops{stops}")
        self.press(name, self.dialog)
        expect(self.dialog).to_have_count(0)

    def choose(self, button, profile):
        self.press(button)
        self.dialog.get_by_role("button", name=re.compile(rf"^{profile}\b")).click()

    def settles(self, summary):
        self.owner.sees(lambda status: not status["operations"], "the operation to end")
        expect(self.page.get_by_role("heading", level=1)).to_have_text(summary)

    def fits(self):
        assert self.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def signs_in_with_a_link_that_works_once(visit):
    used, link = visit.owner.json("web")["url"], visit.link()
    assert visit.trade(used) == 200
    visit.page.goto(used)
    expect(visit.page.get_by_role("alert")).to_contain_text("has been used")
    visit.sees("sparkctl web")

    visit.page.goto(link)

    visit.sees("No profile is up.")
    assert "code" not in visit.page.url and visit.trade(link) == 401
    assert not [url for url in visit.requested if re.search("/(history|builds|activity)/screen.js", url)]


def switches_by_keyboard_after_a_dry_run(visit):
    page, owner = visit.page, visit.owner
    visit.choose("Switch", "chat")
    visit.confirm("Switch to chat", stops="Nothing")
    visit.settles("chat is ready.")
    expect(page.get_by_role("img", name=re.compile("available; the reserve is .* the guard"))).to_have_count(
        2
    )
    expect(page.get_by_role("article", name="spark-a")).to_contain_text(re.compile(r"\d\sGiB of disk free"))
    owner.run_in_process("releases", "mark", 1, "good")
    owner.run_in_process("bench", "--concurrency", 1, "--runs", 1, "--tokens", 8)
    before = owner.pids()

    page.get_by_role("button", name="Restart chat").press("Enter")
    expect(visit.dialog).to_contain_text("Stopsllm")
    page.keyboard.press("Escape")

    expect(page.get_by_role("button", name="Restart chat")).to_be_focused()
    assert owner.pids() == before and not owner.status()["operations"]


def follows_a_start_and_cancels_it(visit):
    visit.owner["spark-a"].inject("hold-load")
    visit.choose("Switch", "other")
    expect(visit.dialog).to_contain_text("Startssecond")
    visit.confirm("Switch to other", stops="llm")
    expect(visit.page.get_by_role("progressbar", name=re.compile("^second: "))).to_be_visible()
    visit.page.get_by_role("button", name=re.compile("Cancel operation")).click()
    expect(visit.dialog).to_contain_text("Startsllm")
    visit.dialog.get_by_role("button", name=re.compile("Cancel operation")).click()
    visit.owner.hears("stopped", count=2)
    visit.owner["spark-a"].fix("hold-load")
    visit.settles("chat is ready.")
    visit.sees("was cancelled")


def mends_a_problem_with_its_button(visit):
    visit.press("Pause supervision")
    visit.confirm("Pause supervision", stops="Nothing")
    visit.sees("Supervision is paused")
    visit.owner["spark-b"].inject("log", line=MARKUP)
    visit.owner["spark-b"].inject("kill-rank")
    visit.press("Resume supervision", visit.page.get_by_role("region", name="Needs attention"))
    visit.confirm("Resume supervision", stops="Nothing")
    visit.owner.hears("recovered")
    visit.settles("chat is ready.")


def reads_the_incident_and_the_logs(visit):
    page = visit.page
    visit.go("history")
    page.locator(".marks").get_by_role("link", name=re.compile("llm went down")).click()
    visit.sees("rank 1 on spark-b was killed by signal 9")
    page.get_by_role("link", name="See its log").click()
    visit.sees("Ended")
    expect(page.get_by_role("log")).not_to_contain_text(MARKUP)

    page.get_by_label("Generation").select_option("")

    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    assert page.locator("main img, main b").count() == 0
    for log in visit.owner["spark-b"].home.glob(".local/state/sparkctl-node/ranks/*/log"):
        with log.open("a") as file:
            file.write(f"a flood of {SECRET}, in lines too long for a phone\n" * 5000 + "the last line\n")
    expect(page.get_by_role("log").locator("p").last).to_have_text("the last line")
    assert page.get_by_role("log").locator("p").count() == 400 and SECRET not in page.content()
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        expect(page.get_by_role("log").locator("p").last).to_be_in_viewport()


def finds_a_gap_where_nothing_was_seen(visit):
    visit.go("history")
    charts, memory = visit.page.get_by_role("group", name="Charts"), visit.page.locator(".readout").first
    charts.focus()
    # Each key is 24 minutes, and the Sparks were off from 17 to 16.2 hours ago.
    for keys, figure in ((35, r"\d+\.\d"), (6, "\N{EN DASH}")):
        for _ in range(keys):
            visit.page.keyboard.press("ArrowLeft")
        expect(memory).to_have_text(re.compile(f"spark-a {figure}"))
    lines = [{"points": [[0, 1], [10, 2], [100, 3]]}, {"points": [[5, 7]]}]
    columns = visit.page.evaluate(
        "async (lines) => (await import('./history/columns.js')).toColumns(lines, 10).map((one) => one.map(String))",
        lines,
    )
    assert columns == [
        ["0", "5", "10", "15", "100"],
        ["1", "undefined", "2", "null", "3"],
        ["null", "7", "null", "null", "null"],
    ]


def compares_builds_and_sees_a_job(visit):
    page, owner = visit.page, visit.owner
    owner.run_in_process("bench", "--concurrency", 1, "--runs", 1, "--tokens", 8)
    visit.go("builds")
    rows = json.loads(owner.run_in_process("scoreboard", "--json").stdout)["rows"]
    speeds = [row["speeds"][0]["tokens_per_second"] for row in rows]
    for order in ("ascending", "descending"):
        page.get_by_role("button", name="1 at once").click()
        expect(page.get_by_role("columnheader", name="1 at once")).to_have_attribute("aria-sort", order)
        shown = [float(text) for text in page.locator("td.sorted").all_inner_texts()]
        assert shown == pytest.approx(sorted(speeds, reverse=order == "descending"), abs=0.06)
    page.get_by_role("link", name="Compare release 2").click()
    visit.sees("workload second")

    (items := owner.home / "items.txt").write_text(MARKUP)
    owner.run_in_process("run", "batch", "--each", items, "--", "echo", "${item}")
    visit.go("activity/jobs")
    page.get_by_role("link", name=re.compile("batch")).click()
    expect(page.get_by_role("region", name="Items")).to_contain_text(MARKUP)


def fits_sixteen_nodes(visit):
    def with_more_nodes(route):
        overview = (reply := route.fetch()).json()
        nodes = [overview["nodes"][0] | {"name": f"a-node-with-a-long-name-{number}"} for number in range(16)]
        route.fulfill(response=reply, json=overview | {"nodes": nodes})

    visit.page.route("**/overview", with_more_nodes)
    visit.go("now")
    expect(visit.page.locator(".node")).to_have_count(16)
    visit.fits()
    visit.page.unroute_all(behavior="wait")


def outlasts_the_daemon_and_works_from_the_wheel(visit):
    page, owner, folder = visit.page, visit.owner, visit.owner.home / "wheel"
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder)
    page.evaluate("window.isTheSamePage = true")

    owner.kill_daemon()

    expect(page.locator("main > .stale")).to_contain_text(re.compile(r"This is \d+\ss old"))
    expect(page.get_by_role("button", name="Switch")).to_be_disabled()
    owner.env |= {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    assert str(folder) in owner.json("profiles")["profiles"][-1]["file"]
    owner.run("events")
    expect(page.get_by_role("button", name="Switch")).to_be_enabled()
    assert page.evaluate("window.isTheSamePage")

    page.reload()
    # A screen that could not be fetched comes by itself too.
    page.route("**/builds/screen.js", lambda route: route.abort(), times=1)
    for place, text in SCREENS.items():
        visit.go(place)
        visit.sees(text)
        visit.fits()


def a_view_link_has_no_buttons_and_is_revoked(visit):
    visit.page.goto(visit.link("--view"))
    expect(visit.page.locator("header").first).to_contain_text("View only")
    visit.sees("chat is ready.")
    expect(visit.page.get_by_role("button", name=re.compile("Switch|Restart|Stop|Pause"))).to_have_count(0)
    visit.owner.run_in_process("web", "devices", "--revoke-all")
    visit.sees("Sign in to sparkctl")


STEPS = (
    signs_in_with_a_link_that_works_once,
    switches_by_keyboard_after_a_dry_run,
    follows_a_start_and_cancels_it,
    mends_a_problem_with_its_button,
    reads_the_incident_and_the_logs,
    finds_a_gap_where_nothing_was_seen,
    compares_builds_and_sees_a_job,
    fits_sixteen_nodes,
    outlasts_the_daemon_and_works_from_the_wheel,
    a_view_link_has_no_buttons_and_is_revoked,
)


@pytest.mark.timeout(600)
def test_an_owner_uses_every_screen_from_a_phone(owner):
    owner.profile("chat", llm=small("flare", nodes=2, env={"HF_TOKEN": SECRET}))
    owner.profile("other", second=small("flare", nodes=2))
    owner.profile("batch", "job: {nodes: 1}")
    write_past(Home.find(str(owner.home)), ["spark-a", "spark-b"], time.time(), days=1)
    with chromium() as browser:
        visit = Visit(owner, browser)
        owner.configure(web={"listen": visit.port})
        for step in STEPS:
            step(visit)
            assert visit.errors == [], step.__name__
    assert [url for url in visit.requested if not url.startswith(visit.url)] == []


@pytest.mark.broad
@pytest.mark.timeout(400)
def test_the_demo_stays_up_with_something_on_every_screen_and_leaves_nothing():
    argv = [sys.executable, "-m", "sparkctl", "demo", "--web"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line.strip() for line in demo.stdout if "#code=" in line)
            home = next(line.split()[-2] for line in demo.stdout if "Another link" in line)
            with chromium() as browser:
                (page := new_tab(browser, LAPTOP)).goto(link)
                expect(page.get_by_role("heading", level=1)).to_have_text("qwen-tp2 is ready.")
                for place, text in SCREENS.items():
                    page.goto(f"{link.partition('#')[0]}#/{place}")
                    expect(page.locator("main")).to_contain_text(text)
        finally:
            demo.terminate()
    assert demo.returncode == 0 and not Path(home).exists()
    assert not [one for one in psutil.process_iter(["cmdline"]) if str(Path(home).parent) in str(one.info)]
