"""What changes in a request and a reply, and that nothing else does."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.config.gateway import Gateway
from sparkctl.config.profile import Profile
from sparkctl.errors import ConfigError
from sparkctl.gateway.apis import Api, Refusal
from sparkctl.gateway.body import MAX_DEPTH, MAX_TOTAL_BYTES, MAX_VALUES, BodyBudget, parse_json
from sparkctl.gateway.clients import MAX_CLIENTS, Clients
from sparkctl.gateway.keys import read_keys
from sparkctl.gateway.replies import Replies
from sparkctl.gateway.rewrite import rewrite
from sparkctl.gateway.table import Rules

QWEN = Rules("medium", {"high": "xhigh"})
DEEPSEEK = Rules("75", {"medium": "60", "5": "low"})
PINNED = Rules(sampling={"temperature": 0.7, "top_k": 20})
STRICT = Rules(drop_strict=True)
SCHEMA = {"properties": {"strict": {"type": "boolean"}}, "strict": True}
TOOL, LAX = {"name": "f", "strict": True, "parameters": SCHEMA}, {"name": "f", "parameters": SCHEMA}
THOUGHT = {"reasoning": "hm", "reasoning_content": "hm"}
SAME = None
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def template(effort):
    return {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": effort}}


@pytest.mark.parametrize(
    ("api", "rules", "sent", "passed"),
    [
        (Api.CHAT, QWEN, {}, {"reasoning_effort": "medium"}),
        (Api.CHAT, QWEN, {"reasoning_effort": None}, {"reasoning_effort": "medium"}),
        (Api.CHAT, QWEN, {"reasoning_effort": "high"}, {"reasoning_effort": "xhigh"}),
        (Api.CHAT, QWEN, {"reasoning_effort": "low"}, SAME),
        (Api.CHAT, QWEN, {"reasoning_effort": ["high"]}, SAME),
        (Api.CHAT, QWEN, template("high"), template("xhigh")),
        (
            Api.CHAT,
            QWEN,
            template("high") | {"reasoning_effort": "high"},
            template("xhigh") | {"reasoning_effort": "xhigh"},
        ),
        (Api.CHAT, Rules("high", {"high": "xhigh"}), {}, {"reasoning_effort": "xhigh"}),
        (Api.CHAT, Rules(None, {"high": "xhigh"}), {}, SAME),
        (Api.CHAT, DEEPSEEK, {}, {"reasoning_effort": 75}),
        (Api.CHAT, DEEPSEEK, {"reasoning_effort": "medium"}, {"reasoning_effort": 60}),
        (Api.CHAT, DEEPSEEK, {"reasoning_effort": 5}, {"reasoning_effort": "low"}),
        (Api.CHAT, DEEPSEEK, {"reasoning_effort": 80}, SAME),
        (Api.RESPONSES, DEEPSEEK, {"reasoning": {"effort": "medium"}}, SAME),
        (Api.RESPONSES, QWEN, {}, {"reasoning": {"effort": "medium"}}),
        (
            Api.RESPONSES,
            QWEN,
            {"reasoning": {"effort": "high", "summary": "auto"}},
            {"reasoning": {"effort": "xhigh", "summary": "auto"}},
        ),
        (Api.RESPONSES, QWEN, {"reasoning": "high"}, SAME),
        (
            Api.MESSAGES,
            QWEN,
            {"output_config": {"format": {}}},
            {"output_config": {"format": {}, "effort": "medium"}},
        ),
        (Api.MESSAGES, QWEN, {"output_config": {"effort": "high"}}, {"output_config": {"effort": "xhigh"}}),
        (Api.MESSAGES, QWEN, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, SAME),
        (Api.MESSAGES, QWEN, {"thinking": {"type": "disabled"}}, SAME),
        (Api.COMPLETIONS, QWEN, {"prompt": "Hi"}, SAME),
        (Api.EMBEDDINGS, QWEN, {"input": "Hi"}, SAME),
        (Api.CHAT, STRICT, {"tools": [{"function": TOOL}, 7]}, {"tools": [{"function": LAX}, 7]}),
        (Api.CHAT, STRICT, {"response_format": {"json_schema": TOOL}}, SAME),
        (Api.CHAT, STRICT, {"tools": {"strict": True}}, SAME),
        (Api.CHAT, Rules(), {"tools": [{"function": TOOL}]}, SAME),
        (Api.RESPONSES, STRICT, {"tools": [TOOL, {"tools": [TOOL]}]}, {"tools": [LAX, {"tools": [LAX]}]}),
        (Api.RESPONSES, STRICT, {"text": {"format": TOOL}}, SAME),
        (Api.MESSAGES, STRICT, {"tools": [TOOL]}, {"tools": [LAX]}),
        (Api.COUNT_TOKENS, STRICT, {"tools": [TOOL]}, {"tools": [LAX]}),
        (Api.CHAT, PINNED, {"temperature": 0, "top_p": 0.5}, {"temperature": 0.7, "top_p": 0.5, "top_k": 20}),
        (Api.RESPONSES, PINNED, {}, {"temperature": 0.7}),
        (Api.RESPONSES, PINNED, {"top_k": 1}, {"temperature": 0.7, "top_k": 20}),
        (Api.EMBEDDINGS, PINNED, {}, SAME),
        (
            Api.CHAT,
            Rules(),
            {"messages": [{"reasoning": "hm"}, {"reasoning_content": "hm"}]},
            {"messages": [THOUGHT] * 2},
        ),
        (
            Api.CHAT,
            Rules(),
            {"messages": [{"reasoning": "a", "reasoning_content": "b"}, {"reasoning": None}]},
            SAME,
        ),
        (Api.CHAT, Rules(both_reasoning_names=False), {"messages": [{"reasoning": "hm"}]}, SAME),
    ],
)
def test_a_workloads_rules(api, rules, sent, passed):
    request = parse_json(json.dumps({"model": "alias", **sent}).encode())

    assert json.loads(rewrite(request, api, rules, "own")) == {"model": "own", **(passed or sent)}
    assert json.loads(bytes(request)) == {"model": "alias", **sent}, "it may yet go to another workload"


@pytest.mark.parametrize("half", ["", r"\ud83d", r"\uDE00"])
def test_every_other_value_keeps_its_very_bytes(half):
    rest = rf'"n":1.10,"big":1e400,"naïve\\u":[ "{half}", "é\u00e9\u0000\\u0000😀" ],"seed":{"9" * 30}}}'
    sent = b'\xef\xbb\xbf {"model":"first", "\\u006dodel" : "alias",\n' + rest.encode()

    request = parse_json(sent)

    assert request.get("model") == "alias"
    assert rewrite(request, Api.CHAT, STRICT, "own") == b'{"model":"own",' + rest.encode()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@QUICK
@given(
    st.dictionaries(st.text(max_size=4), VALUES, max_size=4),
    st.booleans(),
    st.sampled_from([None, 1]),
    st.data(),
)
def test_a_body_is_taken_exactly_when_it_is_a_json_object(document, ascii_only, indent, data):
    text = json.dumps(document, ensure_ascii=ascii_only, indent=indent)
    assert json.loads(bytes(parse_json(text.encode()))) == document
    place = data.draw(st.integers(0, len(text)))
    damaged = text[:place] + data.draw(st.sampled_from(["", *'",:{}[]\\ x'])) + text[place + 1 :]
    try:
        expected = json.loads(damaged)
    except ValueError:
        with pytest.raises(Refusal):
            parse_json(damaged.encode())
    else:
        assert json.loads(bytes(parse_json(damaged.encode()))) == expected


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        (b"", 400, "Expecting value"),
        (b"[]", 400, "Expected `object`"),
        (b'{"a": "secret', 400, r"Unterminated string .*char 6"),
        (b'{"a": 1} {}', 400, r"Extra data.*char 9"),
        (b'{"a": NaN}', 400, r"invalid character \(byte 6"),
        (rb'{"a": "\ud83d", "b": NaN}', 400, "invalid character"),
        (rb'{"a": "\ud83d", "b": "\usecret"}', 400, r"Invalid \\uXXXX escape"),
        (b'{"a": "caf\xe9"}', 400, "not UTF-8"),
        (b'{"a":' + b"[" * MAX_DEPTH + b"]" * MAX_DEPTH + b"}", 400, "nested more than 128 deep"),
        (b'{"a":' + b"[" * 100_000, 400, "nested more than 128 deep"),
        (
            b"{" + b"".join(b'"%d":1,' % number for number in range(1000)) + b'"b":1}',
            400,
            "more than 1000 fields",
        ),
        (b'{"a":[' + b"[]," * (MAX_VALUES // 4) + b"1]}", 413, "too many JSON values"),
    ],
    ids=range(12),
)
def test_a_bad_body_is_refused_without_being_quoted(body, status, said):
    with pytest.raises(Refusal, match=said) as refused:
        parse_json(body)
    assert refused.value.status == status and "secret" not in str(refused.value)


def test_a_number_too_long_to_read_is_the_clients_mistake():
    with pytest.raises(Refusal, match="`model` cannot be read"):
        parse_json(b'{"model":%s}' % (b"9" * 5000)).get("model")


def test_a_prompt_full_of_brackets_and_a_deep_schema_are_not_too_much():
    prompt = '[{"a\\":' * MAX_VALUES
    deep = b"[" * (MAX_DEPTH - 1) + b"]" * (MAX_DEPTH - 1)
    assert (
        parse_json(b'{"deep":%s,"prompt":%s}' % (deep, json.dumps(prompt).encode())).get("prompt") == prompt
    )


def test_bodies_share_a_budget_and_give_it_back():
    budget = BodyBudget()
    with budget.share() as second:
        with budget.share() as first:
            first(MAX_TOTAL_BYTES - 10)
            second(10)
            with pytest.raises(Refusal, match="192 MiB"):
                second(11)
        second(MAX_TOTAL_BYTES)


@pytest.mark.parametrize(
    ("api", "event", "passed"),
    [
        (
            Api.CHAT,
            {"model": "own", "choices": [{"delta": {"reasoning": "hm"}}]},
            {"model": "alias", "choices": [{"delta": THOUGHT}]},
        ),
        (
            Api.CHAT,
            {"choices": [{"delta": {"reasoning_content": "hm", "reasoning": None}}]},
            {"choices": [{"delta": THOUGHT}]},
        ),
        (
            Api.CHAT,
            {"choices": [{"delta": {"content": '"model":"own" \ud83d'}}], "x": {"model": "own"}},
            SAME,
        ),
        (Api.COMPLETIONS, {"model": "own"}, {"model": "alias"}),
        (
            Api.RESPONSES,
            {"response": {"model": "own", "metadata": {"model": "own"}}},
            {"response": {"model": "alias", "metadata": {"model": "own"}}},
        ),
        (Api.MESSAGES, {"message": {"model": "own"}}, {"message": {"model": "alias"}}),
        (Api.MESSAGES, {"content_block": {"input": {"model": "own"}}}, SAME),
    ],
)
def test_an_event_gets_the_clients_name_and_both_names_of_reasoning(api, event, passed):
    out = Replies(api, Rules(), "alias").events(f"event: x\ndata: {json.dumps(event)}\n\n".encode())

    assert json.loads(out.removeprefix(b"event: x\ndata: ")) == (passed or event)


@pytest.mark.parametrize("logprob", [b"-1.10", b"-Infinity"])
def test_a_whole_reply_does_too_and_one_that_is_not_json_passes(logprob):
    replies = Replies(Api.CHAT, Rules(), "alias")
    sent = b'{"model":"own","choices":[{"message":{"reasoning":"hm"}}],"logprob":%s}' % logprob

    assert replies.whole(sent) == sent.replace(b"own", b"alias").replace(
        b'"hm"', b'"hm","reasoning_content":"hm"'
    )
    assert replies.whole(b"Bad Gateway") == b"Bad Gateway"


@QUICK
@given(st.sampled_from(["\n", "\r\n"]), st.lists(st.integers(0, 110), max_size=8))
def test_however_a_stream_is_cut_up_each_event_passes_as_soon_as_it_is_whole(newline, cuts):
    events = [
        ": wait\n\n",
        'event: a\ndata: {"model":"own","text":"é😀"}\n\n',
        'data: {"model" broken\n\n',
        "data: [DONE]\n\n",
    ]
    events = [event.replace("\n", newline).encode() for event in events]
    stream, replies, out, start = b"".join(events), Replies(Api.CHAT, Rules(), "new"), b"", 0
    for end in (*sorted(cuts), len(stream)):
        out, start = out + replies.events(stream[start:end]), end
        whole = max(
            (b"".join(events[:count]) for count in range(5) if len(b"".join(events[:count])) <= end), key=len
        )
        assert out == whole.replace(b"own", b"new")


def test_a_crowd_of_clients_is_bounded_and_none_of_its_requests_is_lost():
    clients = Clients()
    busy = clients.named("busy")
    busy["open"] = 1
    for number in range(3 * MAX_CLIENTS):
        clients.named(f"client {number}\x1b[2J")["total"] += 1

    names = [client["name"] for client in clients.all()]
    assert len(names) <= MAX_CLIENTS + 1 and {"busy", "others", f"client {number}?[2J"} <= set(names)
    assert sum(client["total"] for client in clients.all()) == 3 * MAX_CLIENTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (
            "# ours\r\nsk:one \r\n\r\nnightly jobs:  two\r\nnobody:\r\n",
            {"sk:one": None, "two": "nightly jobs"},
        ),
        ("```yaml\n---\ncafé: a#b  # since May: new\n```\n", {"a#b": "café"}),
        ("keys:\n  - 'one'\n  - bot:\xa0\u201ctwo\u201d\u200b", {"one": None, "two": "bot"}),
        ('export BOT_KEY="one"\nQUJD=\nQQ==', {"one": "BOT_KEY", "QUJD=": None, "QQ==": None}),
    ],
    ids=range(4),
)
def test_a_key_file_however_it_was_saved(tmp_path, encoding, text, keys):
    (file := tmp_path / "keys").write_bytes(text.encode(encoding))
    assert read_keys(str(file)) == keys


@pytest.mark.parametrize("line", ["My secret keys", "bot secret", "s\xe9cret", "\x1b[32m# secret\x1b[0m"])
def test_a_line_that_is_no_key_does_not_become_one_and_is_not_quoted(tmp_path, line):
    (file := tmp_path / "keys").write_text(f"one\n{line}\n")
    with pytest.raises(ConfigError, match="keys:2: expected `KEY`") as refused:
        read_keys(str(file))
    assert "cret" not in str(refused.value).removeprefix(str(file))


@pytest.mark.parametrize(
    ("given_settings", "complaint"),
    [
        ({"listen": "4000"}, None),
        ({"listen": "[::1]:4000"}, None),
        ({"listen": "localhost:4000"}, None),
        ({"listen": "0.0.0.0:4000"}, "would let anyone on the network in"),
        ({"listen": "[::]:4000"}, "would let anyone"),
        ({"listen": "127.0.0.1.example:4000"}, "would let anyone"),
        ({"listen": "0.0.0.0:4000", "api_key_file": "key"}, None),
        ({"listen": "0.0.0.0:4000", "allow_no_key": True}, None),
        ({"listen": "localhost"}, "expected HOST:PORT"),
        ({"listen": "localhost:70000"}, "expected HOST:PORT"),
    ],
)
def test_it_listens_beyond_loopback_only_with_a_key_or_consent(given_settings, complaint):
    if complaint:
        with pytest.raises(ValueError, match=complaint):
            Gateway(**given_settings)
    else:
        assert Gateway(**given_settings).listen == given_settings["listen"]


@pytest.mark.parametrize("alias", ["chat", "first"])
def test_a_name_cannot_mean_two_workloads(alias):
    first, second = ({"engine": "vllm", "api": {"aliases": names}} for names in (["first", "chat"], [alias]))
    with pytest.raises(ValueError, match=f'"{alias}" already means first'):
        Profile(workloads={"first": first, "second": second})
