"""SGLang's log."""

from sparkctl.engines.logs.format import LOADING, MEETING, SERVER, WARMING_UP, Line, Loader, LogFormat
from sparkctl.engines.logs.vllm import FLASHINFER_PHASES
from sparkctl.engines.projects import REPORT, SGLANG
from sparkctl.engines.signatures import Cure, curable

EXECUTOR = "sglang/srt/model_executor/"
LOAD_END = SGLANG(EXECUTOR + "model_runner.py", "Load weight end")
KV_SIZE = SGLANG("sglang/srt/managers/scheduler.py", "max_total_num_tokens=")


class SGLangLog(LogFormat):
    phases = (
        (MEETING, Line(SGLANG("sglang/srt/distributed/bootstrap.py", "Init parallel begin"))),
        (
            MEETING,
            Line(REPORT("MiaAI-Lab/Qwen3.8-Flash-Next-Dual-DGX-Sparks#17", "Init torch distributed begin")),
        ),
        (LOADING, Line(SGLANG(EXECUTOR + "model_runner.py", "Load weight begin"))),
        ("size the KV cache", Line(LOAD_END)),
        (WARMING_UP, Line(SGLANG("sglang/srt/mem_cache/kv_cache_configurator.py", "Memory pool end"))),
        (
            "tune kernels",
            Line(SGLANG(EXECUTOR + "runner/flashinfer_autotune.py", "Running FlashInfer autotune")),
        ),
        *FLASHINFER_PHASES,
        (
            "capture graphs",
            Line(SGLANG(EXECUTOR + "model_runner_components/cuda_graph_setup.py", "CUDA graph begin")),
        ),
        (WARMING_UP, Line(KV_SIZE, r"max_total_num_tokens=\d")),
        (SERVER, Line(SGLANG("sglang/srt/entrypoints/http_server.py", "The server is fired up"))),
    )
    kv_size = Line(KV_SIZE, r"max_total_num_tokens=(\d+)")
    load_time = Line(LOAD_END, r"Load weight end\. elapsed=(\d+(?:\.\d+)?)")
    faster_loader = Loader(
        "`--weight-loader-disable-mmap` in `args` avoids mmap, which is slow on a Spark; "
        "it holds whole shards in memory",
        ("--load-format", "--weight-loader-disable-mmap"),
    )
    signatures = (
        curable(
            "late-rank",
            r"could finish the model loading, but",
            "another rank had not loaded its weights 480 s after this one",
            Cure.CACHES,
            "keep the weights on each node's own disk, and see the slower rank's log with `sparkctl logs`",
            SGLANG(
                EXECUTOR + "model_runner_components/load_model_utils.py",
                "could finish the model loading, but",
            ),
            once=True,
        ),
    )
