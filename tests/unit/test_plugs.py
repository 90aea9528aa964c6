"""The plugs' drivers over real HTTP on loopback, a node's look at another, and the settings."""

import contextlib
import http.server
import os
import socket
import sqlite3
import sys
import threading
import time
from dataclasses import replace

import pytest

from sparkctl.cluster.plugs import plug_of
from sparkctl.config.files import load_cluster
from sparkctl.config.power import NodePlug
from sparkctl.control.power.witness import plain_receiver
from sparkctl.errors import ConfigError
from sparkctl.home import Home
from sparkctl.node import host
from sparkctl.node.power import condition, plugs, sight
from sparkctl.sim.plugs import PLUGS, SECRET, Outlet, Request, Response
from sparkctl.wire.power import Plug, Receiver, Sight


@contextlib.contextmanager
def served(answer):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            response = answer(Request(self.command, self.path, dict(self.headers), body))
            self.send_response(response.status)
            self.send_header("WWW-Authenticate", response.challenge)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(response.body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("kind", PLUGS)
def test_each_kind_is_read_cut_and_switched_on(kind, tmp_path):
    outlet = Outlet(lambda: 1000.0, lambda _: None, lambda: 41.0)
    (tmp_path / "key").write_text(f"{SECRET}\n")
    with served(PLUGS[kind](outlet, 7, SECRET).answer) as url:
        plug = plug_of(NodePlug.model_validate(PLUGS[kind].setting(url, str(tmp_path / "key"))))
        reading = plugs.read(plug)
        assert (reading.error, reading.is_on, reading.watts) == (None, True, 41)
        assert reading.has_timer == (kind not in ("tasmota-old", "home-assistant"))
        assert reading.identity.replace(":", "") in ("020000000007/0", "switch.spark")

        plugs.cut(plug, 90, by_timer=reading.has_timer)
        assert not plugs.read(plug).is_on and outlet.flips_at == (1090 if reading.has_timer else None)
        plugs.switch_on(plug)
        assert outlet.is_on and outlet.flips_at is None

        assert plugs.read(replace(plug, secret="wrong")).error == "it refuses the password or token"
        assert plugs.read(replace(plug, outlet=3, entity="switch.other")).error
        if not reading.has_timer:
            with pytest.raises(plugs.PlugError):
                plugs.cut(plug, 90, by_timer=True)
            assert outlet.is_on
    assert plugs.read(plug).error == "Connection refused" and SECRET not in repr(plug)


@pytest.mark.parametrize("kind", ["shelly", "tasmota", "home_assistant"])
def test_a_strange_answer_is_an_error_that_quotes_nothing(kind):
    for status, document in [(200, SECRET), (200, []), (200, {}), (200, None), (302, ""), (500, SECRET)]:
        with served(lambda _, response=Response(status, document): response) as url:  # noqa: B008
            error = plugs.read(Plug(kind, url, secret=SECRET, entity="switch.a")).error
        assert error and "simulated" not in error


def test_the_digest_is_that_of_rfc_7616():
    nonce, cnonce = (
        "7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v",
        "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ",
    )
    challenge = (
        f'Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm=SHA-256, nonce="{nonce}"'
    )
    header = plugs.digest(challenge, "/dir/index.html", "Mufasa", "Circle of Life", cnonce)["Authorization"]
    assert 'response="753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"' in header


def test_the_owners_command_gets_one_word_and_the_password_outside_its_argv(tmp_path):
    script = 'test "$SPARKCTL_PLUG_PASSWORD" = pw || exit 9; case $1 in status) cat "$0";; *) echo $1 12.5 >"$0";; esac'
    plug = Plug("command", secret="pw", argv=("sh", "-c", script, str(tmp_path / "state")))
    plugs.switch_on(plug)
    assert (plugs.read(plug).is_on, plugs.read(plug).watts, plugs.read(plug).has_timer) == (True, 12.5, False)
    plugs.cut(plug, 90, by_timer=False)
    assert not plugs.read(plug).is_on
    assert "exits with 9" in plugs.read(replace(plug, secret=None)).error
    assert "must print" in plugs.read(Plug("command", argv=(sys.executable, "-V"))).error
    assert "cannot be run" in plugs.read(Plug("command", argv=(str(tmp_path / "none"),))).error


@pytest.mark.parametrize(
    ("says", "seen"), [(b"SSH-2.0-x\r\n", Sight.ANSWERS), (b"", Sight.ANSWERS), (None, Sight.STALLS)]
)
def test_any_program_behind_the_ssh_port_is_life(says, seen):
    def answer():
        with server.accept()[0] as connection:
            connection.sendall(says)

    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        if says is not None:
            threading.Thread(target=answer, daemon=True).start()
        assert sight.banner(*address, 0.05 if says is None else 30) is seen
    assert sight.banner(*address, 30) is Sight.REFUSES


def test_the_signs_of_an_upgrade(tmp_path, monkeypatch):
    def write(path, text=""):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    monkeypatch.setenv(host.ROOT_VARIABLE, str(tmp_path))
    write("proc/7/comm", "unattended-upgr\n")  # it idles on every Ubuntu
    os.utime(write("var/log/dpkg.log"), (0, time.time() - 3600))
    with contextlib.closing(
        sqlite3.connect(write("var/lib/fwupd/pending.db"), isolation_level=None)
    ) as fwupd:
        fwupd.executescript("CREATE TABLE history (update_state); INSERT INTO history VALUES (2)")
        assert condition.updating() is None
        write("var/log/dpkg.log")
        assert "just been installed" in condition.updating()
        write("run/reboot-required")
        assert "waits for a reboot" in condition.updating()
        fwupd.execute("INSERT INTO history VALUES (4)")
        assert "firmware" in condition.updating()
    write("proc/8/comm", "dpkg\n")
    assert condition.updating() == "dpkg was running"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("nodes: [{name: a, power: {}}]", "exactly one of"),
        ("nodes: [{name: a, power: {shelly: x, tasmota: y}}]", "shelly and tasmota"),
        ("nodes: [{name: a, power: {shelly: 'http://admin:hunter2@x'}}]", "password_file"),
        ("nodes: [{name: a, power: {tasmota: 'http://x/cm?password=hunter2'}}]", "password_file"),
        ("nodes: [{name: a, power: {shelly: 'ftp://x'}}]", "expected an address"),
        ("nodes: [{name: a, power: {shelly: x, entity: switch.a}}]", "does not go with `shelly`"),
        ("nodes: [{name: a, power: {home_assistant: x, entity: switch.a}}]", "token_file"),
        ("nodes: [{name: a, power: {shelly: x}}, {name: b, power: {shelly: 'http://X/'}}]", "of a too"),
        ("{nodes: [a], witness: b}", 'no node "b"'),
        ("{nodes: [a], power: {after: 0s}}", "at least 1s"),
        ("{nodes: [a], power: {off_for: 2h}}", "at most"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, error):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        load_cluster(Home.find(str(tmp_path)))
    assert error in str(raised.value) and "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "receiver"),
    [
        ("ntfy://topic", Receiver("https://ntfy.sh/topic")),
        ("ntfys://me:pw@host.test/topic", Receiver("https://me:pw@host.test/topic")),
        ("json://host.test:81/path", Receiver("http://host.test:81/path", is_json=True)),
        ("ntfy://host.test/topic?token=t", None),
        ("slack://a/b/c", None),
    ],
)
def test_the_witness_takes_the_receivers_that_a_plain_post_reaches(url, receiver):
    assert plain_receiver(url) == receiver
