"""llama.cpp's log. The server prints nothing while it loads."""

from sparkctl.engines.logs.format import LOADING, SERVER, Line, Loader, LogFormat
from sparkctl.engines.projects import LLAMA
from sparkctl.engines.signatures import Cure, Signature, fatal, race

RPC = "ggml/src/ggml-rpc/ggml-rpc.cpp"
CONTEXT = "tools/server/server-context.cpp"


class LlamaCppLog(LogFormat):
    phases = (
        ("wait for rank 0", Line(LLAMA(RPC, "Starting RPC server"))),
        (LOADING, Line(LLAMA(CONTEXT, "loading model"), r"(?<!error )loading model")),
        (SERVER, Line(LLAMA("tools/server/server.cpp", "model loaded"))),
    )
    kv_size = Line(
        LLAMA(CONTEXT, "n_slots = %d, n_ctx_slot = %d"),
        r"n_slots = (\d+), n_ctx_slot = (\d+)(, kv_unified = 'true')?",
    )
    on_cpu = (
        Line(LLAMA("common/arg.cpp", "no usable GPU found")),
        Line(LLAMA("ggml/src/ggml-cuda/ggml-cuda.cu", "failed to initialize "), r"failed to initialize CUDA"),
        Line(LLAMA("src/llama-model.cpp", "offloaded %d/%d layers to GPU"), r"offloaded 0/\d+ layers to GPU"),
    )
    faster_loader = Loader(
        "`--load-mode none` in `args` (`--no-mmap` in older builds) has been four times faster on a Spark",
        ("--load-mode", "--no-mmap", "--mmap", "--direct-io"),
    )
    signatures = (
        Signature(
            "rpc-absent",
            r"Failed to connect to \S+:\d+",
            "rank 0 could not reach an RPC server, and would have loaded the whole model alone",
            Cure.RETRY,
            "check that no firewall blocks `rendezvous_port` on the fabric",
            (LLAMA(RPC, "Failed to connect to"),),
            at_once=True,
        ),
        Signature(
            "rpc-versions",
            r"RPC handshake failed",
            "rank 0 and an RPC server do not speak the same version",
            None,
            "use one build of llama.cpp on every node",
            (LLAMA(RPC, "RPC handshake failed"),),
            at_once=True,
        ),
        race(
            "rpc-lost",
            r"Remote RPC server crashed or returned malformed response",
            "an RPC server went away",
            LLAMA(RPC, "Remote RPC server crashed or returned malformed response"),
        ),
        fatal(
            "no-gguf",
            r"failed to open GGUF file|invalid magic characters",
            "the model cannot be read",
            "see that `model` is the path of a whole GGUF file; `sparkctl verify PROFILE` checks it",
            LLAMA("ggml/src/gguf.cpp", "failed to open GGUF file"),
        ),
        fatal(
            "rpc-device",
            r"invalid device: ",
            "llama.cpp has no such device",
            "correct --device in `args`",
            LLAMA("common/arg.cpp", "invalid device: "),
        ),
    )

    def kv_tokens_in(self, line: str) -> int | None:
        match = self.kv_size.search(line)
        return int(match[2]) * (1 if match[3] else int(match[1])) if match else None
