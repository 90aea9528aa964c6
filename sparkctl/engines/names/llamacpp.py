"""llama.cpp's flags, variables and metrics."""

from sparkctl.engines.projects import LLAMA

SERVER = "common/arg.cpp"
WORKER = "tools/rpc/rpc-server.cpp"

MODEL = LLAMA.flag("-m --model", SERVER, '{"-m", "--model"}')
SERVED_NAME = LLAMA.flag("--alias -a", SERVER, '{"-a", "--alias"}')
WORKERS = LLAMA.flag("--rpc", SERVER)
SPLIT = LLAMA.flag("--tensor-split -ts", SERVER, '{"-ts", "--tensor-split"}')

CONTEXT = LLAMA.flag("-c --ctx-size", SERVER, '{"-c", "--ctx-size"}')
KV_DTYPE = LLAMA.flag("-ctk --cache-type-k", SERVER, '{"-ctk", "--cache-type-k"}')
LAYERS = LLAMA.flag("-ngl --gpu-layers --n-gpu-layers", SERVER, '{"-ngl", "--gpu-layers", "--n-gpu-layers"}')
FIT = LLAMA.flag("--fit -fit", SERVER, '"-fit", "--fit"')
FIT_TARGET = LLAMA.flag("--fit-target -fitt", SERVER, '"-fitt", "--fit-target"')
PROMPT_CACHE = LLAMA.flag("--cache-ram -cram", SERVER, '{"-cram", "--cache-ram"}')

HOST = LLAMA.flag("--host", SERVER)
PORT = LLAMA.flag("--port", SERVER)
KEY = LLAMA.flag("--api-key", SERVER)
KEY_FILE = LLAMA.flag("--api-key-file", SERVER)
CERTIFICATE = LLAMA.flag("--ssl-cert-file", SERVER)
PREFIX = LLAMA.flag("--api-prefix", SERVER)
COUNTERS = LLAMA.flag("--metrics", SERVER)

WORKER_HOST = LLAMA.flag("--host -H", WORKER, 'arg == "-H" || arg == "--host"')
WORKER_PORT = LLAMA.flag("-p --port", WORKER, 'arg == "-p" || arg == "--port"')
WORKER_CACHE = LLAMA.flag("-c --cache", WORKER, 'arg == "-c" || arg == "--cache"')

IN_ENV = {
    SERVED_NAME: "LLAMA_ARG_ALIAS",
    SPLIT: "LLAMA_ARG_TENSOR_SPLIT",
    CONTEXT: "LLAMA_ARG_CTX_SIZE",
    LAYERS: "LLAMA_ARG_N_GPU_LAYERS",
    FIT: "LLAMA_ARG_FIT",
    FIT_TARGET: "LLAMA_ARG_FIT_TARGET",
    PROMPT_CACHE: "LLAMA_ARG_CACHE_RAM",
    COUNTERS: "LLAMA_ARG_ENDPOINT_METRICS",
}
"""The variable that gives a flag its value where the command line does not."""
COUNTED = "requests_processing requests_deferred tokens_predicted_total prompt_tokens_total n_decode_total"

OTHERS = {
    **LLAMA.each(" ".join(["LLAMA_API_KEY", *IN_ENV.values()]), SERVER),
    **{
        f"llamacpp:{name}": source
        for name, source in LLAMA.each(COUNTED, "tools/server/server-task.cpp").items()
    },
}
