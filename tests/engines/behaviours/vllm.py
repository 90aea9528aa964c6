"""The trials of vLLM."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.engines import processes
from tests.engines.behaviours.subject import KEY

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
GENERATING = {
    CHAT: {"messages": HELLO, "max_tokens": 2},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 2},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    "/v1/messages": {"messages": HELLO, "max_tokens": 2},
}
MESSAGE_EVENTS = [
    *("message_start", "content_block_start", "content_block_delta"),
    *("content_block_stop", "message_delta", "message_stop"),
]
COUNTERS = [
    *("vllm:generation_tokens_total", "vllm:kv_cache_usage_perc", "vllm:num_requests_running"),
    *("vllm:num_requests_waiting", "vllm:prompt_tokens_total"),
]
PHASES = (
    r"Initializing a V1 LLM engine|headless multiproc executor|world_size=2 rank=|is assigned as"
    r"|Loading model from scratch|Starting to load model|Loading safetensors checkpoint shards: 100% Completed"
    r"|Loading weights took|Model loading took|(?<=PU )KV cache size|Application startup complete"
    r"|init engine \(profile, create kv cache, warmup model\) took"
)
TIMER = r"\((\w+) pid=\d+\) INFO .* No available shared memory broadcast block found in 1 seconds"
# The process that logged it if one did, and then the exception up to the end of its first clause.
EXCEPTION = r"^(?:\((\w+) pid=\d+\) ERROR [\d: -]+ \[\S+\] )?([\w.]*(?:Error|Exception): [^,.]*)"
ROOMY = "--served-model-name small --max-model-len 1024 --kv-cache-memory-bytes 134217728"
STARTED = "Application startup complete"


def without_repeats(things):
    return [thing for thing, _ in itertools.groupby(things)]


def tree(engine):
    top = psutil.Process(engine.process.pid)
    return [top, *top.children(recursive=True)]


def titles(engine):
    return [title for title in map(processes.title, tree(engine)) if title.startswith("VLLM::")]


def counters(subject):
    samples = re.findall(r"^(vllm:\w+)\{.*\} (\S+)$", subject.ask("/metrics")[1], re.MULTILINE)
    return {name: float(value) for name, value in sorted(samples) if name in COUNTERS}


def statuses(subject, **options):
    bodies = GENERATING | {"/v1/messages/count_tokens": {"messages": HELLO}}
    return {
        path: subject.ask(path, {"model": "small", **body}, **options)[0] for path, body in bodies.items()
    }


def message_events(subject, **options):
    france = [{"role": "user", "content": "What is the capital of France?"}]
    body = {"model": "small", "messages": france, "max_tokens": 2, "temperature": 0, "stream": True}
    return without_repeats(
        re.findall(r"^event: (\w+)", subject.ask("/v1/messages", body, **options)[1], re.M)
    )


def serving_on_two_nodes(subject):
    env = {"VLLM_API_KEY": KEY, "VLLM_RINGBUFFER_WARNING_INTERVAL": "1"}
    ranks = subject.start_vllm(ROOMY, nodes=2, **env)
    subject.until_logged(ranks[0], STARTED)
    for number, rank in enumerate(ranks):
        yield f"the children of rank {number}", titles(rank)
        yield f"the phases that rank {number} logs", without_repeats(re.findall(PHASES, rank.log))
    yield from _routes(subject, ranks[0])
    worker = processes.worker_on(ranks[1].spark)
    yield from _frozen(subject, ranks[0], worker)
    yield from _killed(subject, ranks, worker)


def _routes(subject, head):
    logged = re.findall(r"KV cache size: ([\d,]+) tokens", head.log)[0].replace(",", "")
    yield (
        "the metrics give the log's KV tokens",
        f'kv_cache_size_tokens="{logged}"' in subject.ask("/metrics")[1],
    )
    requests = {"/health": None, "/metrics": None, "/v1/models": None, CHAT: GENERATING[CHAT]}
    yield "without the key", {path: subject.ask(path, body, key=None)[0] for path, body in requests.items()}
    _, invoked = subject.ask("/invocations", GENERATING["/v1/completions"], key=None)
    yield "/invocations generates text without the key", invoked["usage"]["completion_tokens"] > 0
    yield "with the key", statuses(subject)
    status, refusal = subject.ask(CHAT, {"model": "another", **GENERATING[CHAT]})
    yield "an unknown model", (status, refusal["error"]["type"])
    yield "the events of an Anthropic stream", message_events(subject)
    yield "the counters", list(counters(subject))


def _frozen(subject, head, worker):
    def requests():
        return sum(value for name, value in counters(subject).items() if "num_requests" in name)

    def timer_lines():
        return re.findall(TIMER, head.log[before:])

    subject.wait(lambda: not requests(), "the earlier requests to leave the counters")
    worker.suspend()
    subject.wait(lambda: worker.status() == psutil.STATUS_STOPPED, "the worker to stop")
    before = len(head.log)
    request = ThreadPoolExecutor(1).submit(subject.ask, CHAT, GENERATING[CHAT])
    subject.wait(lambda: len(timer_lines()) > 1, "two lines of the timer")
    yield "frozen worker: the timer's line comes again and again from", timer_lines()[-1]
    yield "frozen worker: /health", subject.ask("/health")[0]
    yield "frozen worker: a new request is counted as running or waiting", bool(requests())
    yield "frozen worker: the request is answered", request.done()
    worker.resume()
    yield "thawed worker: the request gets", request.result()[0]


def _killed(subject, ranks, worker):
    ranks[0].spark.inject("slow-answer")  # a stand-in's answer then lasts, as 1,000 real tokens do
    before = counters(subject)["vllm:generation_tokens_total"]
    with subject.open(
        "/v1/completions", {"prompt": "Once", "min_tokens": 1000, "max_tokens": 1000, "stream": True}
    ) as stream:
        subject.wait(
            lambda: counters(subject)["vllm:generation_tokens_total"] > before + 2, "the first tokens"
        )
        worker.kill()
        *_, error, last = re.findall(r"^data: (.*)", stream.read().decode(), re.MULTILINE)
    yield "killed worker: the stream ends with", [json.loads(error)["error"]["code"], last]
    yield "killed worker: the exit codes", [rank.process.wait(subject.patience) for rank in ranks]
    # On a busy machine, vLLM can see the death before the worker's exit code is there to read.
    death = r"died unexpectedly \(exit code: (-9|None)\)"
    yield (
        "killed worker: the ranks that log `died unexpectedly`",
        [n for n, rank in enumerate(ranks) if re.search(death, rank.log)],
    )
    yield "killed worker: rank 0 logs `EngineDeadError`", "EngineDeadError" in ranks[0].log


def with_a_context_that_does_not_fit(subject):
    head, other = subject.start_vllm("--max-model-len 1024 --kv-cache-memory-bytes 8388608", nodes=2)
    yield "rank 0 exits with", head.process.wait(subject.patience)
    first = re.search(EXCEPTION, head.log, re.MULTILINE)
    yield "the first exception", first[2]
    yield "it comes from", first[1]
    yield "it is more than 40 lines above the end", head.log[first.end() :].count("\n") > 40
    last = [line for line in head.log.splitlines() if re.match(EXCEPTION, line)][-1]
    yield "the last exception", last.partition(". Failed")[0]
    yield "rank 1 outlives it", other.process.poll() is None


def with_its_worker_killed_in_the_load(subject):
    subject.sim.sparks[0].inject("hold-load")  # a stand-in's load then lasts, as a real one does
    (rank,) = subject.start_vllm(ROOMY)
    subject.until_logged(rank, "Loading model from scratch")
    processes.worker_on(rank.spark).kill()
    yield "it exits with", rank.process.wait(subject.patience)
    yield "the first exception", re.search(EXCEPTION, rank.log, re.MULTILINE)[2]
    yield "the log has a word of the signal", bool(re.search(r"SIGKILL|[Kk]illed|exit code|: -9\b", rank.log))


def with_a_settings_file_and_no_statistics(subject):
    (subject.sim.sparks[0].home / "settings.yaml").write_text(
        "served-model-name: from-file\nmax_model_len: 512\n"
    )
    flags = "--served-model-name from-flag --config settings.yaml --kv-cache-memory-bytes 134217728"
    (rank,) = subject.start_vllm(f"{flags} --device-memory-utilization 0.5 --disable-log-stats")
    subject.until_logged(rank, STARTED)
    (card,) = subject.ask("/v1/models")[1]["data"]
    yield "the name, which the file and a flag both give", card["id"]
    yield "the context, which only the file gives", card["max_model_len"]
    subject.ask(CHAT, GENERATING[CHAT])
    yield "/metrics", subject.ask("/metrics")[0]
    yield "the counters", list(counters(subject))
    everyone = tree(rank)
    files = processes.shared_memory_of(everyone)
    for end in (psutil.Process.suspend, psutil.Process.kill):  # so that none sees another die, and tidies up
        for process in everyone:
            end(process)
    subject.wait(lambda: processes.are_gone(everyone), "the tree to end")
    yield (
        "SIGKILL of the whole tree leaves shared memory",
        bool(files) and all(file.exists() for file in files),
    )


def with_a_flag_that_is_gone(subject):
    (rank,) = subject.start_vllm("--mamba-cache-mode all")
    yield "it exits with", rank.process.wait(subject.patience)
    yield (
        "it refuses `--mamba-cache-mode`",
        "vllm: error: unrecognized arguments: --mamba-cache-mode" in rank.log,
    )
