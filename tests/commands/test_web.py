"""The TCP listener of a real daemon whose one node never answers."""

import dataclasses
import gzip
import json
import re
import socket
import subprocess

import pytest
import yaml

from sparkctl.api.routes import PREFIX, ROUTES, Scope, api_type
from sparkctl.api.tcp import KEYS_OVER_TCP, scope_of
from sparkctl.client import ApiError, Client, ErrorCode
from sparkctl.home import Home
from tests.support.command import plain_environment, run_in_process
from tests.support.openapi import mismatches
from tests.support.owner import SPARKCTL
from tests.support.waiting import wait_until
from tests.support.web import free_port, send


class Site:
    def __init__(self, home):
        self.home, self.client = home, Client(home)

    def configure(self, **settings):
        (self.home.config / "ssh_config").write_text("Host *\n  ProxyCommand false\n")
        usual = {"nodes": ["spark-a"], "ssh_config": "./ssh_config"}
        (self.home.config / "cluster.yaml").write_text(yaml.safe_dump(usual | settings))

    def run(self, *words, exit=0):
        return run_in_process(self.home.config, *words, exit=exit)

    def token(self, *options):
        return self.run("web", "token", *options).stdout.strip()

    def code(self, *options):
        return json.loads(self.run("web", "--json", *options).stdout)["url"].partition("#code=")[2]

    def ask(self, route, token=None, body=None, **headers):
        target = re.sub(r"{\w+}", "1", ROUTES[route].path)
        return send(self.url, ROUTES[route].method, PREFIX + target, token, body, **headers)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    site = Site(Home.find(str(tmp_path_factory.mktemp("web"))))
    site.configure()
    argv = [*SPARKCTL, "--home", site.home.config, "daemon", "run"]
    with subprocess.Popen(argv, env=plain_environment(), stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(site.client.transport.is_listening, "the daemon to listen")
            yield site
        finally:
            process.kill()


@pytest.fixture
def site(daemon):
    """Each test has a listener of its own, so that none inherits another's wrong attempts."""
    port = free_port()
    daemon.configure(web={"listen": port})
    daemon.url = f"http://127.0.0.1:{port}"
    daemon.client.call("web_link")
    daemon.client.call("revoke", all=True)
    return daemon


def test_the_command_says_how_to_turn_it_on_and_why_it_cannot_listen(site):
    site.configure()
    assert "add the line `web: {}`" in site.run("web", exit=2).stderr
    wait_until(lambda: not Client(url=site.url, token="x").transport.is_listening(), "the port to close")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site.configure(web={"listen": taken.getsockname()[1]})
        assert "Address already in use; change `web.listen`" in site.run("web", exit=1).stderr


def test_every_route_needs_a_token(site):
    assert {site.ask(name).status for name in ROUTES} == {401}
    assert send(site.url, "POST", "/v1/status").status == 401
    assert site.ask("about").getheader("WWW-Authenticate") == "Bearer"


def test_a_link_works_once_and_is_no_token(site):
    shown = site.run("web").stdout
    assert "█" in shown and f"{site.url}/#code=" in shown
    code = site.code("--view")
    assert site.ask("about", code).status == 401

    first = site.ask(
        "sign_in", code, **{"User-Agent": "Mozilla/5.0 (iPhone; like Mac OS X) Safari/604.1"}
    ).json

    assert not mismatches("sign_in", first) and site.ask("sign_in", code).status == 401
    device = site.ask("session", first["token"]).json
    assert (device["name"], device["role"]) == ("Safari on iPhone", "view")
    assert site.ask("sign_in", first["token"]).status == 401
    stored = b"".join(file.read_bytes() for file in site.home.state.iterdir() if file.is_file())
    assert first["token"].encode() not in stored and code.encode() not in stored
    assert site.ask("sign_out", first["token"]).status == 200 != site.ask("about", first["token"]).status


def test_a_view_token_changes_nothing(site):
    token = site.token("--view")
    acting = [name for name in ROUTES if scope_of(name) is Scope.CONTROL]
    assert {"up", "pause", "cancel", "mark", "dry_run_up", "bench", "test", "bandwidth"} <= set(acting)
    own = {"sign_in", "sign_out"}
    assert {ROUTES[name].method for name in KEYS_OVER_TCP.keys() - {*acting, *own}} == {"GET"}
    assert {site.ask(name, token).json["code"] for name in acting} == {"view_only"}
    assert site.ask("events", token).status == 200


def test_what_runs_commands_takes_paths_or_gives_access_is_closed(site):
    token = site.token()
    closed = [name for name in ROUTES if scope_of(name) is Scope.SOCKET_ONLY]
    assert {"execute", "run", "retry", "stop", "collect", "fit", "power_cycle", "web_token"} <= set(closed)
    assert {site.ask(name, token).json["code"] for name in closed} == {"socket_only"}
    assert send(site.url, "POST", "/v1/stop", token).status == 403
    for route, body in [
        ("up", {"set": ["workloads.a.command=[id]"]}),
        ("dry_run_up", {"set": ["extends=other"]}),
        ("up", {"take_over": True}),
        ("compare", {"builds": ["a"], "vary": ["vars.a=1,2"]}),
        ("compare", {"builds": ["a"], "side_load": "id"}),
        ("dry_run_compare", {"builds": ["a"], "cwd": "/"}),
    ]:
        assert site.ask(route, token, body).json["code"] == "socket_only"
    (outside := site.home.config / "outside.yaml").write_text("workloads: {}")
    for route, body in [
        ("dry_run_up", {"profile": str(outside)}),
        ("preflight", {"profile": str(outside)}),
        ("dry_run_compare", {"builds": [str(outside)]}),
    ]:
        assert "give the profile's name" in site.ask(route, token, body).json["message"], route
    assert site.ask("note", token, {"text": "x" * 70_000}).status == 413


def test_the_list_of_what_is_open_names_only_real_routes_and_keys():
    for name, keys in KEYS_OVER_TCP.items():
        request = ROUTES[name].request
        assert keys <= {field.name for field in (dataclasses.fields(api_type(request)) if request else ())}
        assert ROUTES[name].scope is not Scope.SOCKET_ONLY


def test_another_site_is_refused(site):
    token = site.token()
    for headers in ({"Host": "other.example"}, {"Origin": "http://other.example"}, {"Origin": "null"}):
        assert site.ask("about", token, **headers).json["code"] == "wrong_site"
        assert send(site.url, "GET", "/", **headers).status == 403
    assert site.ask("about", token, Origin="http://127.0.0.1:1").status == 403
    assert site.ask("about", token, Origin=site.url).status == 200

    site.configure(web={"listen": (port := free_port()), "url": "https://spark.example/sparks"})

    assert json.loads(site.run("web", "--json").stdout)["url"].startswith(
        "https://spark.example/sparks/#code="
    )
    site.url = f"http://127.0.0.1:{port}"
    assert site.ask("about", token, Host="spark.example", Origin="https://spark.example").status == 200
    assert site.ask("about", token, Origin="https://spark.example").status == 200


def test_wrong_tokens_are_limited_and_lock_nobody_out_who_is_in(site):
    """This listener has never seen the token, as after a restart of the daemon."""
    known = site.token()
    assert [site.ask("about", f"wrong{n}").status for n in range(11)] == [401] * 10 + [429]
    assert 0 < int(site.ask("about", "wrong").getheader("Retry-After")) <= 60
    assert (site.ask("sign_in", site.code()).status, site.ask("about", known).status) == (429, 200)


def test_the_client_works_over_tcp_until_it_is_revoked(site):
    client = Client(url=site.url, token=site.token("--name", "<b>wall</b>") + "\n")
    assert client.status().nodes[0].name == "spark-a" and not mismatches("overview", client.call("overview"))
    events = client.follow_events()
    client.pause()
    assert next(one for one in events if one.kind == "paused")
    [device] = json.loads(site.run("web", "devices", "--json").stdout)["devices"]
    assert "<b>wall</b>" in site.run("web", "devices").stdout and device["used"]
    assert "no device 999" in site.run("web", "devices", "--revoke", 999, exit=2).stderr

    site.run("web", "devices", "--revoke", device["id"])

    with pytest.raises(ApiError) as raised:
        list(events)
    assert raised.value.code is ErrorCode.DAEMON_GONE
    with pytest.raises(ApiError) as raised:
        client.status()
    assert raised.value.code is ErrorCode.UNAUTHORIZED


def test_the_client_explains_a_wrong_address():
    with pytest.raises(
        ApiError, match=r"cannot reach the daemon at http://127\.0\.0\.1:\d+: Connection refused"
    ):
        Client(url=f"http://127.0.0.1:{free_port()}", token="x").status()
    for options in ({"url": "spark-a:4100", "token": "x"}, {"url": "http://127.0.0.1"}, {"token": "x"}):
        with pytest.raises(ValueError, match="url"):
            Client(**options)


def test_the_pages_files_have_a_strict_policy_and_are_sent_once(site):
    page = send(site.url, "GET", "/", **{"Accept-Encoding": "gzip"})
    policy = page.getheader("Content-Security-Policy")
    assert b"<title>" in gzip.decompress(page.data) and "unsafe" not in policy
    assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy
    assert send(site.url, "GET", "/", **{"If-None-Match": page.getheader("ETag")}).status == 304
    assert send(site.url, "GET", "/../__init__.py").status == 404
    assert site.ask("about", site.token()).getheader("Cache-Control") == "no-store"
