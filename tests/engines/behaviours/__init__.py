"""One table of what vLLM and Ollama do. The real engines and their stand-ins must both give these values.

A trial starts an engine by hand on simulated Sparks, without sparkctl, and yields what it sees under a name.
`tests/sim/test_behaviours.py` runs the table on the stand-ins, and `tests/engines/test_behaviours.py` on the real ones.
"""

import pytest

from tests.engines.behaviours import ollama, vllm

TABLE = {
    vllm.serving_on_two_nodes: {
        "the children of rank 0": ["VLLM::EngineCore", "VLLM::Worker_TP0"],
        "the children of rank 1": ["VLLM::Worker_TP1"],
        "the phases that rank 0 logs": [
            "Initializing a V1 LLM engine",
            "world_size=2 rank=",
            "is assigned as",
            "Loading model from scratch",
            "Loading safetensors checkpoint shards: 100% Completed",
            "Loading weights took",
            "Model loading took",
            "KV cache size",
            "init engine (profile, create kv cache, warmup model) took",
            "Application startup complete",
        ],
        "the phases that rank 1 logs": [
            "headless multiproc executor",
            "world_size=2 rank=",
            "is assigned as",
            "Loading model from scratch",
            "Loading weights took",
            "Model loading took",
        ],
        "the metrics give the log's KV tokens": True,
        "without the key": {"/health": 200, "/metrics": 200, "/v1/models": 401, "/v1/chat/completions": 401},
        "/invocations generates text without the key": True,
        "with the key": dict.fromkeys((*vllm.GENERATING, "/v1/messages/count_tokens"), 200),
        "an unknown model": (404, "NotFoundError"),
        "the events of an Anthropic stream": vllm.MESSAGE_EVENTS,
        "the counters": vllm.COUNTERS,
        "frozen worker: the timer's line comes again and again from": "EngineCore",
        "frozen worker: /health": 200,
        "frozen worker: a new request is counted as running or waiting": False,
        "frozen worker: the request is answered": False,
        "thawed worker: the request gets": 200,
        "killed worker: the stream ends with": [500, "[DONE]"],
        "killed worker: the exit codes": [0, 0],
        "killed worker: the ranks that log `died unexpectedly`": [1],
        "killed worker: rank 0 logs `EngineDeadError`": True,
    },
    vllm.with_a_context_that_does_not_fit: {
        "rank 0 exits with": 1,
        "the first exception": "ValueError: To serve at least one request with the model's max seq len (1024)",
        "it comes from": "EngineCore",
        "it is more than 40 lines above the end": True,
        "the last exception": "RuntimeError: Engine core initialization failed. See root cause above",
        "rank 1 outlives it": True,
    },
    vllm.with_its_worker_killed_in_the_load: {
        "it exits with": 1,
        "the first exception": (
            "Exception: WorkerProc initialization failed due to an exception in a background process"
        ),
        "the log has a word of the signal": False,
    },
    vllm.with_a_settings_file_and_no_statistics: {
        "the name, which the file and a flag both give": "from-flag",
        "the context, which only the file gives": 512,
        "/metrics": 200,
        "the counters": [],
        "SIGKILL of the whole tree leaves shared memory": True,
    },
    vllm.with_a_flag_that_is_gone: {
        "it exits with": 2,
        "it refuses `--mamba-cache-mode`": True,
    },
    ollama.serving: {
        "it logs that it is listening": True,
        "the newest model is listed first": True,
        "`small` is listed as": "small:latest",
        "the name in the answer to `small`": "small",
        "the routes": dict.fromkeys(vllm.GENERATING, 200) | {"/v1/messages/count_tokens": 404},
        "the events of an Anthropic stream": vllm.MESSAGE_EVENTS,
        "the pages": {"/api/version": 200, "/health": 404, "/metrics": 404},
        "an unknown model": (404, "not_found_error"),
        "an effort, for a model that cannot think": (400, '"small" does not support thinking'),
        "the effort `none`": 200,
        "loaded after a request, with its bytes on the GPU": {"small:latest": 0},
        "loaded after a request with `keep_alive: 0`": {},
        "that request in the access log": ["200", "127.0.0.1", 'POST "/api/generate"'],
        "SIGTERM: it exits with": 0,
    },
}

ROWS = [
    pytest.param(trial, name, value, id=f"{trial.__module__.rpartition('.')[2]} {trial.__name__}: {name}")
    for trial, rows in TABLE.items()
    for name, value in rows.items()
]


class Observations:
    """Runs each trial once, when its first row is asked for. A trial that breaks off fails its remaining rows."""

    def __init__(self, subject):
        self._subject, self._seen, self._errors = subject, {}, {}

    def of(self, trial, name):
        if trial not in self._seen:
            self._run(trial)
        if name not in self._seen[trial] and trial in self._errors:
            raise self._errors[trial]
        return self._seen[trial][name]

    def _run(self, trial):
        seen = self._seen[trial] = {}
        try:
            for name, value in trial(self._subject):
                seen[name] = value
        except Exception as error:
            self._errors[trial] = error
        finally:
            self._subject.reset()
