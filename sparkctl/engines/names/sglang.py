"""SGLang's flags, variables and metrics."""

from sparkctl.engines.flags import Option
from sparkctl.engines.projects import SGLANG, Project

METRICS = "sglang/srt/observability/metrics_collector.py"


def _field(names: str, group: str) -> Option:
    """SGLang makes each flag from a field of the same name."""
    field = names.split()[0].removeprefix("--").replace("-", "_")
    return SGLANG.flag(names, f"sglang/srt/arg_groups/fields/{group}.py", f"    {field}: A[")


MODEL = _field("--model-path --model", "model")
SERVED_NAME = _field("--served-model-name", "serving")
CONFIG = SGLANG.flag("--config", "sglang/srt/server_args.py")

TENSOR = _field("--tp-size --tensor-parallel-size", "parallel")
PIPELINE = _field("--pp-size --pipeline-parallel-size", "parallel")
DATA = _field("--dp-size --data-parallel-size", "parallel")
# 1.0 refuses it. On older builds it puts the data-parallel ranks inside the tensor-parallel group.
DATA_IN_ATTENTION = SGLANG.flag("--enable-dp-attention", "sglang/srt/server_args.py")
NODES = _field("--nnodes", "parallel")
RANK = _field("--node-rank", "parallel")
MEETING = _field("--dist-init-addr --nccl-init-addr", "parallel")

FRACTION = _field("--mem-fraction-static", "schedule")
KV_TOKENS = _field("--max-total-tokens", "schedule")
CONTEXT = _field("--context-length", "model")

KV_DTYPE = _field("--kv-cache-dtype", "model")
HOST = _field("--host", "serving")
PORT = _field("--port", "serving")
KEY = _field("--api-key", "serving")
CERTIFICATE = _field("--ssl-certfile", "serving")
GRPC = _field("--grpc-mode", "serving")
COUNTERS = _field("--enable-metrics", "observability")

OTHERS = {
    **SGLANG.each("SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK", "sglang/srt/environ.py", "    {} = EnvBool"),
    **SGLANG.each("sglang:num_running_reqs sglang:num_queue_reqs sglang:token_usage", METRICS),
    **SGLANG.each("sglang:generation_tokens_total sglang:realtime_tokens_total", METRICS),
    **SGLANG.each("sglang:max_total_num_tokens", METRICS),
    **Project("knapcio/DeepSeek-V4.1-Flash-4x-DGX-Spark-TP4", "21dea09").each("API_KEY", "boot.py", "'{}'"),
}
