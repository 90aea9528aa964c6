"""vLLM's flags, variables and metrics."""

from sparkctl.engines.projects import VLLM, Project

ENGINE = "vllm/engine/arg_utils.py"
SERVER = "vllm/entrypoints/common/cli_args.py"
METRICS = "vllm/v1/metrics/loggers.py"

MODEL = VLLM.flag("--model", ENGINE)
SERVED_NAME = VLLM.flag("--served-model-name", ENGINE)
CONFIG = VLLM.flag("--config", SERVER)

TENSOR = VLLM.flag("--tensor-parallel-size -tp", ENGINE)
PIPELINE = VLLM.flag("--pipeline-parallel-size -pp", ENGINE)
DATA = VLLM.flag("--data-parallel-size -dp", ENGINE)
PREFILL_CONTEXT = VLLM.flag("--prefill-context-parallel-size -pcp", ENGINE)
BACKEND = VLLM.flag("--distributed-executor-backend", ENGINE)
NODES = VLLM.flag("--nnodes -n", ENGINE)
RANK = VLLM.flag("--node-rank -r", ENGINE)
HEAD_ADDRESS = VLLM.flag("--master-addr", ENGINE)
HEAD_PORT = VLLM.flag("--master-port", ENGINE)
HEADLESS = VLLM.flag("--headless", SERVER)

FRACTION = VLLM.flag("--gpu-memory-utilization --device-memory-utilization", ENGINE, others="--device")
KV_BYTES = VLLM.flag("--kv-cache-memory-bytes", ENGINE)
KV_BLOCKS = VLLM.flag("--num-gpu-blocks-override", ENGINE)
# A widely used mod adds this one, to be given in the fraction's place.
CONTEXT = VLLM.flag("--max-model-len", ENGINE)
DTYPE = VLLM.flag("--dtype", ENGINE)
KV_DTYPE = VLLM.flag("--kv-cache-dtype", ENGINE)
BATCHED_TOKENS = VLLM.flag("--max-num-batched-tokens", ENGINE)
PREFIX_CACHING = VLLM.flag("--enable-prefix-caching", ENGINE)
SPECULATION = VLLM.flag("--speculative-config -sc", ENGINE)
DECODE_CONTEXT = VLLM.flag("--decode-context-parallel-size -dcp", ENGINE)
SHARE_IN_GIB = Project("eugr/spark-vllm-docker", "d660ee2").flag(
    "--gpu-memory-utilization-gb", "mods/gpu-mem-util-gb/gpu_mem.patch", "--gpu-memory-utilization-gb"
)

HOST = VLLM.flag("--host", SERVER, "    host: str")
PORT = VLLM.flag("--port", SERVER, "    port: int")
SOCKET = VLLM.flag("--uds", SERVER, "    uds: str")
KEY = VLLM.flag("--api-key", SERVER, "    api_key: list[str]")
CERTIFICATE = VLLM.flag("--ssl-certfile", SERVER, "    ssl_certfile: str")
GRPC = VLLM.flag("--grpc", SERVER)
NO_COUNTERS = VLLM.flag("--disable-log-stats", ENGINE)

OTHERS = {
    **VLLM.each("VLLM_API_KEY VLLM_CONFIG_ROOT VLLM_ENGINE_READY_TIMEOUT_S VLLM_HOST_IP", "vllm/envs.py"),
    **VLLM.each("ray_non_carry_over_env_vars.json", "vllm/ray/ray_env.py"),
    **VLLM.each("vllm:num_requests_running vllm:num_requests_waiting", METRICS),
    **VLLM.each("vllm:kv_cache_usage_perc vllm:cache_config_info", METRICS),
    # Prometheus adds `_total` to a counter's name.
    "vllm:generation_tokens_total": VLLM(METRICS, '"vllm:generation_tokens"'),
    "vllm:prompt_tokens_total": VLLM(METRICS, '"vllm:prompt_tokens"'),
    **VLLM.each("kv_cache_size_tokens", "vllm/config/cache.py", "    {}: int"),
}
