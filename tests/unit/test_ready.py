"""The decisions behind `ready` and `degraded`."""

import email
import io
import json
import wave
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.checks.exposure import check_exposure
from sparkctl.checks.input import CheckInput
from sparkctl.cluster.gateway_table import build_table
from sparkctl.config.gateway import Gateway
from sparkctl.config.workload import Workload
from sparkctl.daemon.assembly import build_context
from sparkctl.engines import ollama_api
from sparkctl.node import chat_template
from sparkctl.policy import cpu, repetition, routes
from sparkctl.policy.repetition import Said
from sparkctl.policy.routes import CHAT, COMPLETIONS, EMBEDDINGS, SPEECH, TRANSCRIPTIONS
from sparkctl.store.records import Layer, Measured
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.chat_template import FindChatTemplate
from sparkctl.wire.facts import Gpu, GpuProcess
from sparkctl.wire.requests import HttpReply
from tests.support.facts import facts, named, system


def workload(engine="llama.cpp", **settings):
    return Workload.model_validate({"engine": engine, **settings})


@pytest.mark.parametrize(
    ("text", "token"),
    [
        ("!" * 16, "!"),
        ("Of" * 16, "Of"),
        ("'s" * 16, "'s"),
        ("the the the the", " the"),
        ("<think>\nOkay" + "!" * 13, "!"),
        ("<｜begin▁of▁sentence｜>" * 16, "<｜begin▁of▁sentence｜>"),  # noqa: RUF001
        ("\n" * 16, "\n"),
        ("1, 2, 3, 4, 5, 6, 7, 8,", None),
        ("Okay, the user wants me to count from 1 to 20.", None),
        ("I'm not sure. I'm not sure. I'm not sure.", None),
        ("Here is the list you asked for\n--------", None),
        ("...", None),
        ("1", None),
        ("", None),
    ],
)
def test_what_counts_as_one_token_over_and_over(text, token):
    assert repetition.repeated_token(Said(text)) == token


@given(st.text(min_size=1, max_size=repetition.MAX_TOKEN_LENGTH))
def test_any_token_is_caught_when_it_fills_an_answer(token):
    assert repetition.repeated_token(Said(token * repetition.TOKENS)) in token * 2


@pytest.mark.parametrize(
    ("choice", "tokens", "token"),
    [
        ({"message": {"content": None, "reasoning": "We need to count."}}, 16, None),
        ({"message": {"content": "", "reasoning_content": "!" * 16}}, 16, "!"),
        ({"message": {"content": ""}}, 16, ""),
        ({"message": {"content": ""}}, 1, None),
        ({"text": " 8, 9, 10"}, 16, None),
    ],
)
def test_reasoning_is_read_too_and_so_are_tokens_that_print_nothing(choice, tokens, token):
    reply = HttpReply(200, json.dumps({"choices": [choice], "usage": {"completion_tokens": tokens}}))
    assert repetition.repeated_token(repetition.said_in(reply)) == token


@pytest.mark.parametrize(
    "body", ["", "[]", "null", '{"choices": [1]}', '{"choices": [{"message": 1}]}', "[" * 9999]
)
def test_a_garbled_reply_says_nothing(body):
    assert repetition.said_in(HttpReply(200, body)) is None


@pytest.mark.parametrize(
    ("text", "doubled"), [("!!", True), (" a a", True), ("Hello!", False), ("\n\n", False)]
)
def test_the_idle_probe_asks_further_only_after_the_same_token_twice(text, doubled):
    assert repetition.is_doubled(text) == doubled


@pytest.mark.parametrize(
    ("status", "body", "base"),
    [
        (400, "As of transformers v4.44, default chat template is no longer allowed, so you must", True),
        (400, "Cannot use chat template functions because tokenizer.chat_template is not set and", True),
        (404, '{"detail":"Not Found"}', True),
        (404, "The model `m` does not exist.", False),
        (400, "error downloading or loading vocab file: failed to download or load vocab file", False),
        (400, "Encountered unknown tag 'generation'.", False),
        (500, "Internal Server Error", False),
        (None, "Remote end closed connection without response", False),
    ],
)
def test_only_a_missing_template_or_route_may_mean_a_base_model(status, body, base):
    assert routes.may_be_a_base_model(HttpReply(status, body)) == base


@pytest.mark.parametrize(
    ("settings", "file", "why"),
    [
        ({"model": "distilbert/distilgpt2"}, None, None),
        ({"model": "~/chat/bitnet-base"}, None, None),
        ({"model": "org/m"}, "chat_template.jinja", "chat_template.jinja"),
        ({"model": "org/m", "args": ["--tool-call-parser", "hermes"]}, None, "--tool-call-parser"),
        ({"model": "org/Llama-3.1-8B-Instruct-NVFP4"}, None, '"Instruct"'),
        ({"model": "~/models/gemma-3-27b-it/"}, None, '"it"'),
    ],
)
def test_what_shows_that_a_model_without_a_template_should_chat(settings, file, why):
    found = routes.why_it_should_chat(workload("vllm", **settings), file)
    assert why in found if why else found is None


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("chat_template.jinja", "{{ messages }}", True),
        ("tokenizer_config.json", '{"chat_template": "{{ messages }}"}', True),
        ("tokenizer_config.json", '{"chat_template": null}', False),
        ("tokenizer_config.json", "[", False),
    ],
)
def test_a_node_finds_a_models_template(tmp_path, name, text, found):
    (tmp_path / name).write_text(text)
    assert chat_template.find(FindChatTemplate(ArtifactQuery("model", str(tmp_path)))).name == (
        name if found else None
    )


@pytest.mark.parametrize(
    ("args", "known", "first", "count"),
    [
        ([], None, CHAT, 11),
        (["--embeddings"], None, EMBEDDINGS, 11),
        (["--embedding-cache", "1"], None, CHAT, 11),
        ([], CHAT, CHAT, 2),
        ([], COMPLETIONS, COMPLETIONS, 1),
        ([], TRANSCRIPTIONS, TRANSCRIPTIONS, 1),
    ],
)
def test_a_server_is_held_to_its_own_route(args, known, first, count):
    tried = routes.routes_to_try(workload(args=args), known, chat_failed=False)
    assert (tried[0], len(tried)) == (first, count)


@pytest.mark.parametrize(
    ("route", "body", "answers"),
    [
        (TRANSCRIPTIONS, '{"text": ""}', True),
        ("/rerank", '[{"index": 0, "score": 0.5}]', True),
        (SPEECH, "RIFF\ufffd\0", True),
        ("/classify", '{"object": "error", "message": "no"}', False),
        ("/classify", "<html>", False),
        (CHAT, '{"choices": []}', False),
    ],
)
def test_a_200_is_an_answer_only_with_something_in_it(route, body, answers):
    assert routes.is_answer(route, HttpReply(200, body)) == answers


def test_a_speech_server_is_sent_a_sound_file_that_can_be_read():
    body, _, content_type = routes.question(TRANSCRIPTIONS, "whisper")
    sent = json.loads(json.dumps(body)).encode(errors="surrogateescape")
    form = email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + sent)
    parts = {one.get_param("name", header="Content-Disposition"): one for one in form.get_payload()}
    with wave.open(io.BytesIO(parts["file"].get_payload(decode=True))) as sound:
        assert (sound.getframerate(), sound.readframes(9999)) == (16_000, bytes(6400))
    assert parts["model"].get_payload() == "whisper"


OWN, OTHERS = GpuProcess(1, "llama-server", 1, "r0"), GpuProcess(2, "llama-server", 1, "r9")
STRAY, STRANGER = GpuProcess(3, "/app/llama-server", 1), GpuProcess(4, "python3", 1)
IN_DOCKER, WORD = {"build": {"image": "i"}}, "Device: cpu"


@pytest.mark.parametrize(
    ("settings", "processes", "word", "pids_known", "on_cpu"),
    [
        ({}, (), None, True, True),
        ({}, (OTHERS, STRAY), None, True, True),
        ({}, (OWN,), None, True, False),
        ({}, None, None, True, False),
        (IN_DOCKER, (), None, False, True),
        (IN_DOCKER, (STRANGER,), None, True, True),
        (IN_DOCKER, (STRANGER,), None, False, False),
        (IN_DOCKER, (STRAY,), None, True, False),
        ({"engine": "vllm"}, (), None, True, False),
        ({"engine": "ollama"}, (), None, True, False),
        ({"engine": "comfyui"}, (), WORD, True, True),
        ({"engine": "comfyui"}, (OWN,), WORD, True, False),
    ],
)
def test_a_rank_is_on_the_cpu_only_by_evidence(settings, processes, word, pids_known, on_cpu):
    seen = replace(facts(), gpu=Gpu(processes=processes), rank_memory={"r0": 1} if pids_known else {})
    assert bool(cpu.evidence_of_cpu(workload(**settings), "r0", seen, word)) == on_cpu


@pytest.mark.parametrize(
    ("settings", "asks"),
    [
        ({"env": {"CUDA_VISIBLE_DEVICES": ""}}, True),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, False),
        ({"args": ["-ngl", "0"]}, True),
        ({"args": ["--n-gpu-layers=0"]}, True),
        ({"args": ["-ngl", "0", "-ngl", "99"]}, False),
        ({"args": ["--device", "none"]}, True),
        ({"args": ["--device", "CUDA0,RPC0"]}, False),
        ({"args": ["--cpu-moe"]}, False),
        ({"command": {"shell": "exec python main.py --cpu"}}, True),
    ],
)
def test_an_owner_may_ask_for_the_cpu(settings, asks):
    assert cpu.asks_for_cpu(workload(**settings)) == asks


@pytest.mark.parametrize(("sizes", "has_gpu"), [([], None), ([0], False), ([0, 9], True), ([None], None)])
def test_ollama_says_where_its_loaded_models_are(sizes, has_gpu):
    body = json.dumps({"models": [{"name": "m", "size_vram": size} for size in sizes]})
    assert ollama_api.has_gpu(ollama_api.models_in(body)) is has_gpu


@pytest.mark.parametrize(
    ("request_", "is_use"),
    [
        ('POST     "/api/generate"', True),
        ('POST     "/v1/chat/completions"', True),
        ('POST     "/api/show"', False),
        ('GET      "/api/ps"', False),
    ],
)
def test_ollamas_log_shows_use(request_, is_use):
    line = f"[GIN] 2026/01/02 - 13:00:00 | 200 |  1.204s |       127.0.0.1 | {request_}"
    assert ollama_api.shows_use(line) == is_use


@pytest.mark.parametrize(
    ("text", "level", "words"),
    [
        ("engine: command, port: 81, command: [s, --host, '${host}']", "warn", "at 192.0.2.1:81 to anyone"),
        (
            "engine: command, port: 81, command: [s, --host, '${node_addr}']",
            "warn",
            "at spark-a:81 to anyone",
        ),
        (
            "engine: command, port: 81, host: localhost, command: [s, --host, '${host}']",
            "ok",
            "only this node",
        ),
        ("engine: command, port: 81, command: [s, --host, '${vars.bind}']", "ok", "127.0.0.1:81"),
        ("engine: command, port: 81, command: {shell: 's --host 0.0.0.0'}", "warn", "0.0.0.0:81"),
        ("engine: vllm, model: ~/m, args: [--api-key, k]", "warn", "/invocations"),
        ("engine: vllm, model: ~/m, args: [--api-key, k], host: 127.0.0.1", "ok", "only this node"),
        ("engine: sglang, model: ~/m, args: [--api-key, k]", "ok", "with a key"),
    ],
)
def test_who_can_reach_a_server(release_of, text, level, words):
    groups = release_of(f"vars: {{bind: 127.0.0.1}}\nworkloads: {{llm: {{{text}}}}}").groups()
    [(node, seen)] = named(facts(system=system()))
    [result] = check_exposure(CheckInput("id", [node], {node.name: seen}, groups=groups))
    assert result.level == level and words in result.message


def test_the_gateways_hold_follows_the_measured_start_unless_the_owner_wrote_one(home, release_of):
    home.state.mkdir(parents=True, exist_ok=True)
    context = build_context(home)
    store = context.store
    text = "workloads: {a: {engine: vllm, model: ~/m, port: 81}, b: {engine: vllm, model: ~/m, port: 82}}"
    store.change_layers({"profile": Layer(number := store.releases.add(release_of(text)))})

    def hold(**settings):
        return build_table(context, Gateway(**settings), None).hold

    assert hold() == 120
    store.releases.measure(number, "a", Measured(None, 400))
    store.releases.measure(number, "b", Measured(None, 200))
    assert (hold(), hold(hold="2m"), hold(hold="0s")) == (960, 120, 0)
