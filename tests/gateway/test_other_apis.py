"""Forms, sound, patterns in aliases, a server with several models, and Ollama's way of listing them."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.gateway.form import Form, boundary_in
from sparkctl.gateway.names import matches
from sparkctl.gateway.table import HELD, Backend, Route, Rules
from sparkctl.policy.hold import default_hold
from tests.support.gateway import call, chat

TRANSCRIBE = "/v1/audio/transcriptions"
A_FORM = {"Content-Type": 'multipart/form-data; boundary="b 1"'}


def form(sound=b"RIFF", **fields):
    file = b'name="file"; filename="name=model.wav"\r\nContent-Type: audio/wav\r\n\r\n' + sound
    parts = [file, *(f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields.items())]
    return (
        b"".join(b"--b 1\r\nContent-Disposition: form-data; %s\r\n" % part for part in parts) + b"--b 1--\r\n"
    )


class Echo(BaseHTTPRequestHandler):
    """Answers with the request's own bytes, as sound. To `break` it sends a part, and then no more."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._answer("application/json", json.dumps({"data": self.server.cards}).encode())

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        self._answer("audio/wav", data, missing=b'"break"' in data)

    def _answer(self, kind, data, missing=0):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data) + missing))
        self.send_header("X-Given-Type", self.headers.get("Content-Type", ""))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *words):
        pass


@pytest.fixture
def echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.cards = [{"id": "org/whisper"}]
        server.route = lambda name, **more: Route(
            name, name, target=Backend(9, "127.0.0.1", server.server_port), **more
        )
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@given(st.binary().filter(lambda sound: b"--b 1" not in sound), st.booleans())
def test_a_form_keeps_every_byte_but_the_models_name(sound, named):
    parsed = Form(form(sound, **({"model": "asked"} if named else {})), b"b 1")
    assert parsed.get("model") == ("asked" if named else "")
    assert parsed.with_field("model", "own") == form(sound, model="own")


@given(st.data())
def test_a_form_that_is_cut_short_is_refused(data):
    whole = form(model="m")
    with pytest.raises(ValueError, match=r"boundary|headers"):
        Form(whole[: data.draw(st.integers(0, len(whole) - 3))], b"b 1")


@pytest.mark.parametrize("kind", ["", "application/json", "multipart/form-data", "text/plain; boundary=b"])
def test_only_a_form_with_a_boundary_is_one(kind):
    assert boundary_in(kind) is None


def test_forms_and_sound_pass_through_and_sound_that_breaks_off_is_not_taken_for_whole(gateway, server, echo):
    gateway.tell(server.route(), echo.route("speech", rules=Rules(sampling={"temperature": 1})))
    sound = bytes(range(256)) * 4096

    heard = call(gateway.url, TRANSCRIBE, form(sound, model="speech", language="en"), A_FORM)

    assert heard.data == form(sound, model="org/whisper", language="en")
    assert heard.headers["X-Given-Type"] == A_FORM["Content-Type"]
    for path in ("/v1/audio/speech", "/v1/rerank", "/score", "/classify"):
        assert call(gateway.url, path, {"model": "speech", "n": 1}).json == {"model": "org/whisper", "n": 1}
    assert call(gateway.url, TRANSCRIBE, form(model="nobody"), A_FORM).status == 404
    assert call(gateway.url, TRANSCRIBE, form()[:-9], A_FORM).json["error"]["code"] == "invalid_form"
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        call(gateway.url, "/v1/audio/speech", {"model": "speech", "input": "break"})
    gateway.until(open=0)


def test_the_name_of_a_server_with_several_models_stays_with_one_of_them(gateway, echo):
    def answered_by(name):
        return chat(gateway.url, name).json["model"]

    echo.cards = [{"id": "new:8b", "created": 20}, {"id": "smol:latest", "created": 10}]
    gateway.tell(echo.route("ol", has_others=True))
    assert [answered_by(name) for name in ("ol", "new:8b", "smol")] == [
        "smol:latest",
        "new:8b",
        "smol:latest",
    ]
    for declared, own in (("new:8b", "new:8b"), ("smol", "smol:latest"), ("absent", "absent")):
        gateway.tell(echo.route("ol", has_others=True, model=declared))
        assert answered_by("ol") == own


def test_a_pattern_takes_the_names_that_mean_nothing_else_and_is_not_listed(gateway, servers):
    big, little = servers("big"), servers("little")
    routes = big.route(), little.route("helper", 2, aliases=("claude-*haiku*",))
    gateway.tell(*routes, aliases=("default", "claude-*", "lit*"))
    assert chat(gateway.url, "helper").status == 200  # waits for its list of models, which a listing may not

    assert [card["id"] for card in call(gateway.url, "/v1/models").json["data"]] == [
        "default",
        "llm",
        "helper",
    ]
    asked = {"claude-opus-5[1m]": "big", "claude-3-haiku-1": "little", "little": "little"}
    assert {name: chat(gateway.url, name).json["by"] for name in asked} == asked
    assert chat(gateway.url, "gpt-5").status == 404
    gateway.tell(routes[1], aliases=("claude-*",), primary=None)
    assert chat(gateway.url, "claude-opus-5").status == 503
    assert matches("a[1m]", ["*[1m]"]) and not matches("a1", ["*[1m]", "*?"])


def test_models_are_found_by_ollamas_routes_too(gateway, server):
    gateway.tell(server.route(), Route("ranker", "ranker", state=HELD, capabilities=()))
    assert chat(gateway.url).status == 200  # waits for its list of models, which a listing may not

    tags = call(gateway.url, "/api/tags").json["models"]
    shown = call(gateway.url, "/api/show", {"model": "default"}).json

    assert [tag["model"] for tag in tags] == ["default", "llm", "ranker"]
    assert set(tags[0]) == {"name", "model", "modified_at", "size", "digest", "details"}
    assert shown["capabilities"] == ["completion", "tools"]
    assert shown["model_info"]["sparkctl.context_length"] == 4096
    assert call(gateway.url, "/api/show", {"model": "ranker"}).json["capabilities"] == []
    assert [call(gateway.url, "/api/show", body).status for body in ({"model": "x"}, {}, b"[")] == [
        404,
        400,
        400,
    ]
    gateway.tell(server.route(capabilities=("completion", "vision")))
    assert call(gateway.url, "/api/tags").json["models"][0]["digest"] != tags[0]["digest"]


@pytest.mark.parametrize(("start", "hold"), [(0, 120), (30, 120), (600, 960), (36 * 60, 1800)])
def test_the_hold_follows_the_start(start, hold):
    assert default_hold(start) == hold


@pytest.mark.parametrize("path", ["/v1/images/generations", "/v1/images/edits", "/v1/images/variations"])
def test_images_go_to_the_workload_that_is_named(gateway, echo, path):
    gateway.tell(echo.route("flux"))
    if path.endswith("generations"):
        assert call(gateway.url, path, {"model": "flux", "n": 2}).json == {"model": "org/whisper", "n": 2}
    else:
        picture = bytes(range(256))
        assert call(gateway.url, path, form(picture, model="flux"), A_FORM).data == form(
            picture, model="org/whisper"
        )
