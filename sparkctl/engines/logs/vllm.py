"""vLLM's log, with the lines of FlashInfer and Ray that appear in it."""

from sparkctl.engines.logs.format import (
    LOADING,
    MEETING,
    SERVER,
    SETTING_UP,
    WARMING_UP,
    Line,
    Loader,
    LogFormat,
)
from sparkctl.engines.projects import FLASHINFER, OLDER_VLLM, RAY, REPORT, VLLM
from sparkctl.engines.signatures import fatal, race

RUNNER = "vllm/v1/worker/gpu/model_runner.py"
WEIGHTS = "vllm/model_executor/model_loader/"
KERNELS = "vllm/model_executor/warmup/"
KV_SIZE = VLLM("vllm/v1/core/kv_cache_utils.py", "%s KV cache size: %s tokens")
TUNER = "flashinfer/autotuner/autotuner.py"
RAY_COMMANDS = "ray/scripts/scripts.py"

FLASHINFER_PHASES = (
    ("build kernels", Line(FLASHINFER("flashinfer/jit/core.py", "Building JIT module"))),
    ("tune kernels", Line(FLASHINFER(TUNER, "Autotuning process starts"))),
    (WARMING_UP, Line(FLASHINFER(TUNER, "Autotuning process ends"))),
)


class VllmLog(LogFormat):
    phases = (
        (MEETING, Line(RAY(RAY_COMMANDS, "This command will now block forever"))),
        (SETTING_UP, Line(VLLM("vllm/v1/engine/core.py", "Initializing a V1 LLM engine"))),
        (
            MEETING,
            Line(
                VLLM("vllm/distributed/parallel_state.py", "world_size=%d rank=%d"),
                r"world_size=(?!1 )\d+ rank=",
            ),
        ),
        (LOADING, Line(VLLM(RUNNER, "Loading model from scratch"))),
        (LOADING, Line(OLDER_VLLM("vllm/v1/worker/gpu_model_runner.py", "Starting to load model"))),
        (LOADING, Line(VLLM(WEIGHTS + "weight_utils.py", "Loading safetensors"))),
        (WARMING_UP, Line(VLLM(RUNNER, "Model loading took"))),
        ("compile", Line(VLLM("vllm/compilation/backends.py", "Dynamo bytecode transform time"))),
        (
            WARMING_UP,
            Line(VLLM("vllm/compilation/monitor.py", "torch.compile took"), r"torch\.compile t(ook|akes)"),
        ),
        ("build kernels", Line(VLLM(KERNELS + "kernel_warmup.py", "JIT kernel warmup starting"))),
        ("build kernels", Line(VLLM(KERNELS + "cutedsl_warmup.py", "Compiling CuTeDSL kernels"))),
        ("build kernels", Line(VLLM(KERNELS + "deep_gemm_warmup.py", "DeepGEMM warmup"))),
        *FLASHINFER_PHASES,
        ("capture graphs", Line(VLLM("vllm/v1/worker/gpu/cudagraph_utils.py", "Capturing CUDA graphs"))),
        (WARMING_UP, Line(VLLM(RUNNER, "Graph capturing finished in"))),
        (
            SERVER,
            Line(VLLM("vllm/v1/engine/core.py", "init engine (profile, create kv cache, warmup model)")),
        ),
        (SERVER, Line(REPORT("encode/uvicorn, uvicorn/lifespan/on.py", "Application startup complete"))),
    )
    kv_size = Line(KV_SIZE, r"KV cache size: (\d[\d,]*) tokens")
    load_time = Line(
        VLLM(WEIGHTS + "default_loader.py", "Loading weights took"),
        r"Loading weights took (\d+(?:\.\d+)?) seconds",
    )
    on_cpu = (
        Line(KV_SIZE, r"\bCPU KV cache size: "),
        Line(
            VLLM("vllm/platforms/__init__.py", "Automatically detected platform"), r"detected platform cpu\b"
        ),
    )
    faster_loader = Loader(
        "`--safetensors-load-strategy eager` or `--load-format instanttensor` in `args` has been several times "
        "faster on a Spark; each leaves less memory for the KV cache",
        ("--load-format", "--safetensors-load-strategy"),
    )
    signatures = (
        fatal(
            "parallel-sizes",
            r"must evenly divide the total world size",
            "the parallel sizes in `args` do not multiply out to the number of nodes",
            "take the parallel sizes out of `args`, and sparkctl works them out from `nodes`",
            VLLM("vllm/engine/arg_utils.py", "must evenly divide the total "),
        ),
        fatal(
            "no-platform",
            r"Failed to infer device type",
            "vLLM finds no GPU that it can use",
            "use a build of vLLM and PyTorch for CUDA; `sparkctl preflight` says whether the GPU answers",
            VLLM("vllm/config/device.py", "Failed to infer device type"),
        ),
        fatal(
            "no-ray",
            r"\bray\W*: (command |executable file )?not found|/ray\W*: .*[Nn]o such file|No module named 'ray\b",
            "this build has no Ray",
            "use `backend: mp`, or install Ray with a mod",
            REPORT("the shell, Docker and Python, each for a program that is missing", "not found"),
        ),
        fatal(
            "ray-versions",
            r"Version mismatch: The cluster was started with",
            "the nodes have different versions of Ray or Python",
            "install the same versions of both on every node",
            RAY("ray/_private/utils.py", "The cluster was started with:"),
        ),
        race(
            # A worker that is ahead of its head warns "Failed to connect to GCS at address", and then joins.
            "ray-no-head",
            r"Failed to connect to GCS within|ConnectionError: (Failed|Unable) to connect to GCS",
            "a worker could not reach Ray's head on the first node",
            REPORT("vllm-project/vllm#1465", "Failed to connect to GCS within"),
            RAY("ray/_private/state.py", "Failed to connect to GCS"),
        ),
        race(
            "ray-died",
            r"Some Ray subprocesses exited unexpectedly",
            "Ray went down on this node",
            RAY(RAY_COMMANDS, "Some Ray subprocesses exited unexpectedly"),
        ),
        fatal(
            "ray-monitor",
            r"ray\.exceptions\.OutOfMemoryError",
            "Ray's memory monitor killed a worker",
            "set RAY_memory_monitor_refresh_ms=0 in `env`",
            RAY("ray/exceptions.py", "class OutOfMemoryError"),
        ),
    )
