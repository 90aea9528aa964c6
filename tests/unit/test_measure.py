"""The decisions of `test` and `bench`, and their client against servers that misbehave."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sparkctl.config.workload import Workload
from sparkctl.engines.metrics import Load
from sparkctl.measure.batches import batching_gain
from sparkctl.measure.bench_run import clients_between
from sparkctl.measure.checks import Model, run_check
from sparkctl.measure.client import connect
from sparkctl.measure.questions import is_right
from sparkctl.policy.interference import TokenCounter, why_spoiled
from sparkctl.policy.speed import Level, changes, comparable, levels
from sparkctl.store.result_records import Bench, BenchRun


@pytest.mark.parametrize(
    ("reply", "answer", "right"),
    [
        ("Of 100 rooms, **48** are lit.", "48", True),
        ("So it is \\(\\boxed{48}\\)", "48", True),
        ("48.0", "48", True),
        ("It could be 48, but it is 47.", "48", False),
        ("148", "48", False),
        ("4.8", "48", False),
        ("-48", "48", False),
        ("x = \u221248", "-48", True),
        ("rooms 40-48", "48", True),
        ("The total is $1,284.50.", "1284.5", True),
        ("The total is $1,248.50.", "$1,284.50", False),
        ("I cannot say.", "48", False),
        ("Let me see.\n\nAnswer: **paris**.\n", "Paris", True),
        ('The capital of France is "Paris".', "Paris", True),
        ("It is not Paris.", "Paris", False),
        ("New York", "York", False),
        ("Paris?\nNo: Lyon", "Paris", False),
        ("The language is C++", "C++", True),
        ("C", "C#", False),
        ("", "Paris", False),
        ("It is .5", "5", False),
        ("It is 0.5", ".5", True),
        ("-48", "\u221248", True),
        ("It is the caf\xe9's.", "the\xa0cafe\u0301\u2019s", True),
        ("\u7b54\u6848\uff1a\u5317\u4eac\u3002", "\u5317\u4eac", True),
    ],
)
def test_only_the_final_answer_counts_and_only_if_it_is_exact(reply, answer, right):
    assert is_right(reply, answer) == right


@pytest.mark.parametrize(
    ("warm_up", "counter", "others"),
    [
        pytest.param(40, [140, 240], [0, 0], id="alone"),
        pytest.param(40, [141, 241], [1, 0], id="one token of someone else's"),
        pytest.param(40, [100, 240], [0, 0], id="the counter lags"),
        pytest.param(40, [100, 200, 300, 450], [0, 0, 0, 10], id="the counter lags, and someone comes"),
        pytest.param(43, [150, 400], [0, 150], id="the counter has drafts in it"),
        pytest.param(40, [None, 240, 340], [0, 0, 0], id="a reading is lost"),
        pytest.param(40, [None, 240, 340, 450], [0, 0, 0, 10], id="a reading is lost, and someone comes"),
    ],
)
def test_the_token_counter_shows_what_our_own_requests_do_not_explain(warm_up, counter, others):
    tally = TokenCounter(Load(0, generated=0))
    tally.calibrate(Load(0, generated=warm_up), 40)

    assert [tally.others(Load(0, generated=count), 100, 4) for count in counter] == others


def gateway(total, open=0, at="llm", models=("llm",)):
    return {
        "clients": [{"name": "cron", "total": total, "open": open}],
        "open_at": {at: open},
        "models": [{"workload": name, "state": "ready"} for name in models],
    }


BOTH, CRON = ("llm", "embed"), "requests through the gateway: 1 from cron"
FIVE = "the engine had 5 requests open, and bench sent 4"


@pytest.mark.parametrize(
    ("before", "after", "most_open", "reason"),
    [
        (None, None, 4, None),
        (gateway(7), gateway(7), 4, None),
        (gateway(7), gateway(7), 5, FIVE),
        (gateway(7), gateway(8), 4, CRON),
        (gateway(7, 1, models=BOTH), gateway(7, models=BOTH), 4, CRON),
        (gateway(7, models=BOTH), gateway(8, 1, "embed", BOTH), 4, None),
        (
            gateway(7, models=BOTH),
            gateway(8, models=BOTH),
            5,
            f"{FIVE}; {CRON}",
        ),
    ],
)
def test_a_run_is_spoiled_by_requests_to_its_own_model(before, after, most_open, reason):
    clients = clients_between(before, after, "llm")

    assert why_spoiled(4, most_open, 0, clients) == reason


def bench(release, *runs, max_tokens=256):
    waves = (BenchRun(count, tokens, 1.0, tokens / 1000, *spoiled) for count, tokens, *spoiled in runs)
    return Bench(release, "llm", 0, max_tokens, tuple(waves), ())


def test_spoiled_runs_are_left_out_of_every_figure():
    new = bench(2, (1, 48), (1, 50), (1, 53), (1, 10, "cron"), (4, 9, "cron"), (8, 200))

    assert list(levels(new).values()) == [Level(1, 50, 10, 0.05), Level(4), Level(8, 200, None, 0.2)]
    assert changes(bench(1, (1, 100), (4, 100), (16, 100)), new) == {1: -50}


def test_a_bench_is_set_only_beside_one_that_was_made_in_the_same_way():
    longer, narrow = bench(3, (1, 9), max_tokens=512), bench(2, (1, 9))
    wide, older = bench(2, (1, 9), (4, 9)), bench(1, (1, 9), (4, 9), (8, 9))
    candidates = [longer, narrow, wide, older]

    assert [comparable(candidates, 256, at) for at in ([1], [1, 4, 8], [8], [16])] == [
        narrow,
        wide,
        older,
        None,
    ]


@pytest.mark.parametrize(
    ("runs", "gain"),
    [
        pytest.param([(1, 50), (4, 50), (1, 20)], 1, id="no gain, and the last request was held up"),
        pytest.param([(1, 20), (4, 50), (1, 50)], 1, id="no gain, and a cold start"),
        pytest.param([(1, 50), (4, 50), (1, 50), (4, 50), (1, 20)], 1, id="no gain, held up on a later try"),
        pytest.param([(1, 50), (4, 40), (1, 50), (4, 125), (1, 50)], 2.5, id="a gain, and a batch held up"),
    ],
)
def test_a_disturbance_neither_makes_a_gain_from_batching_nor_hides_one(runs, gain):
    assert batching_gain([BenchRun(count, tokens, 1.0, 0.01) for count, tokens in runs]) == gain


TEXT = b'data: {"choices":[{"delta":{"content":"Hi"}}]}\n\n'
END = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}],"usage":{"completion_tokens":%d}}\n\n'
DONE, STREAM = b"data: [DONE]\n\n", "text/event-stream"


@pytest.mark.parametrize(
    ("status", "kind", "pieces", "level", "message"),
    [
        (
            200,
            STREAM,
            [b": wait\r\n\r\n", TEXT[:9], TEXT[9:], END % 3, DONE.strip()],
            "ok",
            "3 tokens in 1 chunks",
        ),
        (200, STREAM, [TEXT, END % 3], "fail", "no `[DONE]`"),
        (200, STREAM, [TEXT, DONE], "fail", "no `finish_reason`"),
        (200, STREAM, [TEXT, END % 48, DONE], "fail", "all 48 tokens came in one chunk"),
        (
            200,
            STREAM,
            [b'data: {"error":{"message":"no room for sesame"}}\n\n'],
            "fail",
            "broke off: no room for ***",
        ),
        (200, STREAM, [b'data: {"choices":[7]}\n\n'], "fail", "the answer is not a chat completion"),
        (200, STREAM, [b"data: \xff\n\n"], "fail", "the answer is not a chat completion"),
        (200, "text/html", [b"<p>"], "fail", "and text/html came"),
        (401, "application/json", [b'{"detail":"sesame is wrong"}'], "fail", "401: *** is wrong"),
        (503, "text/plain", [b"loading"], "unknown", "503: loading"),
        (200, STREAM, [TEXT, "silence"], "unknown", "no token from"),
        (200, STREAM, [TEXT, "cut"], "unknown", "no answer from"),
    ],
)
def test_whatever_a_server_sends_gets_a_verdict(status, kind, pieces, level, message):
    async def serve(request):
        await request.read()
        response = web.StreamResponse(status=status, headers={"Content-Type": kind})
        await response.prepare(request)
        for piece in pieces:
            if piece == "silence":
                await asyncio.Event().wait()
            elif piece == "cut":
                request.transport.abort()
            else:
                await response.write(piece)
        return response

    async def check():
        patience = 0.2 if "silence" in pieces else 30
        async with (
            RawTestServer(serve) as server,
            connect(f"http://127.0.0.1:{server.port}", "sesame", patience, {}) as client,
        ):
            return await run_check("streaming", Model(client, Workload(engine="vllm"), ("llm",), False))

    verdict = asyncio.run(check())

    assert verdict.level == level and message in verdict.message, verdict


@pytest.mark.parametrize(
    ("expect", "complaint"),
    [
        ({"tests": ["tool"]}, 'did you mean "tools"?'),
        ({"questions": {"tools": {"ask": "?", "answer": "1"}}}, "name of a built-in check"),
        ({"questions": {"sum": {"ask": "?", "answer": "1", "pass": 2}}}, "`repeat` is only 1"),
    ],
)
def test_expectations_that_could_never_be_met_are_refused(expect, complaint):
    with pytest.raises(ValueError, match=complaint):
        Workload(engine="vllm", expect=expect)
