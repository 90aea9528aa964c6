"""How vLLM 0.36.0 prints its lines and its failures. The frames are the main ones of a real run's tracebacks."""

import re
import time
from typing import NamedTuple

PACKAGE = "/usr/local/lib/python3.12/dist-packages/vllm"
EXECUTOR = "v1/executor/multiproc_executor.py"
ENTRY = "entrypoints/launchers/api_server/entry.py"
WORKER_FAILED = (
    "Exception: WorkerProc initialization failed due to an exception in a background process. "
    "See stack trace for root cause."
)
CORE_FAILED = "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}"
CORE_DEAD = (
    "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. "
    "See stack trace (above) for the root cause."
)

# Each is a file, a line, a function and that line's text.
COMMAND = ("entrypoints/cli/main.py 117 main args.dispatch_function(args)",)
SERVER = (
    *COMMAND,
    "entrypoints/cli/serve.py 171 cmd uvloop.run(run_server(args))",
    f"{ENTRY} 176 run_server await run_server_worker(",
    f"{ENTRY} 190 run_server_worker async with build_async_engine_client(",
)
AWAITING_CORE = (
    *SERVER,
    f"{ENTRY} 94 build_async_engine_client_from_engine_args async_llm = AsyncLLM.from_vllm_config(",
    "v1/engine/async_llm.py 286 from_vllm_config return cls(",
    "v1/engine/async_llm.py 209 __init__ self.engine_core = EngineCoreClient.make_async_mp_client(",
    "v1/engine/core_client.py 185 make_async_mp_client return AsyncMPClient(",
    "v1/engine/core_client.py 1222 __init__ super().__init__(",
    "v1/engine/core_client.py 745 __init__ with launch_core_engines(",
    "v1/engine/utils.py 1427 launch_core_engines wait_for_engine_startup(",
    "v1/engine/utils.py 1511 wait_for_engine_startup raise RuntimeError(",
)
CORE = (
    "v1/engine/core.py 1782 run_engine_core engine_core = EngineCoreProc(*args, engine_index=dp_rank, **kwargs)",
    "v1/engine/core.py 1445 __init__ super().__init__(",
)
AWAITING_WORKER = (
    f"{EXECUTOR} 152 __init__ super().__init__(vllm_config)",
    "v1/executor/abstract.py 123 __init__ self._init_executor()",
    f"{EXECUTOR} 260 _init_executor self.workers = WorkerProc.wait_for_ready(unready_workers)",
    f"{EXECUTOR} 995 wait_for_ready raise e from None",
)
HEADLESS = (
    *COMMAND,
    "entrypoints/cli/serve.py 165 cmd run_headless(args)",
    "entrypoints/cli/serve.py 250 run_headless executor = MultiprocExecutor(vllm_config, monitor_workers=False)",
)
PLANNING = (
    "v1/engine/core.py 187 __init__ kv_cache_config = self._initialize_kv_caches(vllm_config)",
    "v1/engine/core.py 352 _initialize_kv_caches scheduler_kv_cache_config, worker_configs = plan_kv_cache(",
    "v1/core/kv_cache_planning.py 1295 _fit_and_check_kv_cache_memory _check_enough_kv_cache_memory(",
    "v1/core/kv_cache_planning.py 131 _check_enough_kv_cache_memory raise ValueError(",
)
LOADING = (f"{EXECUTOR} 1104 worker_main worker = WorkerProc(*args, **kwargs)",)
STEPPING = ("v1/engine/core.py 1797 run_engine_core engine_core.run_busy_loop()",)
ANSWERING = ("v1/engine/async_llm.py 927 output_handler outputs = await engine_core.get_output_async()",)


class Process(NamedTuple):
    name: str
    pid: int

    def says(self, place: str, text: str, level: str = "INFO") -> str:
        prefix = f"({self.name} pid={self.pid}) {level} {time.strftime('%m-%d %H:%M:%S')} [{place}]"
        return "\n".join(f"{prefix} {line}" for line in text.split("\n"))

    def reports(self, place: str, heading: str, frames: tuple[str, ...], error: str) -> str:
        return self.says(place, f"{heading}\n{traceback(frames, error)}", "ERROR")


def traceback(frames: tuple[str, ...], error: str) -> str:
    lines = ["Traceback (most recent call last):"]
    for file, number, function, text in (frame.split(" ", 3) for frame in frames):
        lines += [f'  File "{PACKAGE}/{file}", line {number}, in {function}', f"    {text}"]
    named = re.match(r"[\w.]*(Error|Exception): ", error)
    return "\n".join([*lines, error if named else f"RuntimeError: {error}"])


def worker_failed(worker: Process, message: str) -> str:
    """The message's last line is the exception. NCCL prints the ones before it by itself."""
    *warnings, error = message.split("\n")
    report = worker.reports("multiproc_executor.py:1138", "WorkerProc failed to start.", LOADING, error)
    return "\n".join([*warnings, report])


def core_failed(core: Process, frames: tuple[str, ...], error: str) -> str:
    """The core logs its exception, Python prints it again, and the server then prints one of its own."""
    logged = core.reports("core.py:1811", "EngineCore failed to start.", (*CORE, *frames), error)
    printed = traceback(("v1/engine/core.py 1815 run_engine_core raise e", *CORE, *frames), error)
    return f"{logged}\nProcess EngineCore:\n{printed}\n{traceback(AWAITING_CORE, CORE_FAILED)}"


def worker_never_came(core: Process | None) -> str:
    """All that a worker's parents say of it. Only rank 0 has a core."""
    if core is None:
        return traceback((*HEADLESS, *AWAITING_WORKER), WORKER_FAILED)
    return core_failed(core, AWAITING_WORKER, WORKER_FAILED)


def core_died(server: Process, core: Process, error: str) -> str:
    fatal = core.reports("core.py:1813", "EngineCore encountered a fatal error.", STEPPING, error)
    return f"{fatal}\n{server.reports('async_llm.py:997', 'AsyncLLM output_handler failed.', ANSWERING, CORE_DEAD)}"
