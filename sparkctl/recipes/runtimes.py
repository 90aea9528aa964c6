"""The engines that recipes name, and the command that a recipe without one stands for."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from sparkctl.recipes.recipe import Recipe, Unconvertible

SIZES = ("tensor_parallel", "pipeline_parallel", "data_parallel")


@dataclass(frozen=True)
class Runtime:
    name: str
    engine: str = "command"
    starts: str = ""
    """A pattern for the words before the arguments. Its first group is the program."""
    image: str = ""
    """For a recipe that names none."""
    size_flags: tuple[tuple[str, ...], ...] = ()
    """For each of SIZES."""
    model_flags: tuple[str, ...] = ()
    name_flags: tuple[str, ...] = ()
    group_flags: Mapping[str, str] = field(default_factory=dict)
    """What ranks need to meet, where sparkctl does not derive it."""
    bare_command: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)
    hyphenated: str = ""
    """The other defaults that become flags."""


VLLM = Runtime(
    "vllm",
    "vllm",
    r"(\S*vllm) serve |(\S*python[\d.]*) -m vllm\.entrypoints\.(?:openai\.api_server|cli\.main serve) ",
    "ghcr.io/spark-arena/dgx-vllm-eugr-nightly:latest",
    (("--tensor-parallel-size", "-tp"), ("--pipeline-parallel-size", "-pp"), ("--data-parallel-size", "-dp")),
    ("--model",),
    ("--served-model-name",),
    {
        "--nnodes": "${world_size}",
        "--node-rank": "${rank}",
        "--master-addr": "${head_addr}",
        "--master-port": "${rendezvous_port}",
    },
    "vllm serve {model}",
    dict(zip(SIZES, ("-tp", "-pp", "--data-parallel-size"), strict=True)),
    """api_key async_scheduling attention_backend attention_config block_size chat_template compilation_config
    dcp_comm_backend decode_refill_target default_chat_template_kwargs disable_custom_all_reduce dtype
    enable_auto_tool_choice enable_chunked_prefill enable_flashinfer_autotune enable_force_include_usage
    enable_prefix_caching enable_prompt_tokens_details enable_request_id_headers enforce_eager engram_config
    gdn_decode_kernel gdn_prefill_backend generation_config gpu_memory_utilization hf_overrides jit_monitor_mode
    kda_prefill_backend kv_cache_dtype kv_cache_memory_bytes limit_mm_per_prompt linear_backend load_format
    long_prefill_token_threshold mamba_backend mamba_cache_mode max_cudagraph_capture_size max_model_len
    max_num_batched_tokens max_num_seqs max_parallel_prefills mm_encoder_tp_mode mm_processor_cache_gb
    model_loader_extra_config moe_backend otlp_traces_endpoint prefill_compute_half_life prefill_compute_share
    prefill_policy prefill_schedule_interval prefix_cache_retention_interval quantization reasoning_parser
    recurrent_checkpoint_policy safetensors_load_strategy scheduler_reserve_full_isl seed speculative_config
    tokenizer_mode tool_call_parser trust_remote_code""",
)
SGLANG = Runtime(
    "sglang",
    "sglang",
    r"(\S*sglang) serve |(\S*python[\d.]*) -m sglang\.launch_server ",
    "scitrera/dgx-spark-sglang:latest",
    (
        ("--tp", "--tp-size", "--tensor-parallel-size"),
        ("--pp", "--pp-size", "--pipeline-parallel-size"),
        ("--dp", "--dp-size", "--data-parallel-size"),
    ),
    ("--model-path", "--model"),
    ("--served-model-name",),
    {
        "--nnodes": "${world_size}",
        "--node-rank": "${rank}",
        "--dist-init-addr": "${head_addr}:${rendezvous_port}",
    },
    "sglang serve --model-path {model}",
    {
        **dict(zip(SIZES, ("--tp-size", "--pp-size", "--dp-size"), strict=True)),
        "expert_parallel": "--ep-size",
        "gpu_memory_utilization": "--mem-fraction-static",
        "max_model_len": "--context-length",
        "max_num_seqs": "--max-running-requests",
        "chunked_prefill": "--chunked-prefill-size",
    },
    """api_key attention_backend cuda_graph_bs cuda_graph_max_bs cuda_graph_max_bs_decode
    disable_prefill_cuda_graph disable_radix_cache dtype enable_dp_attention enable_torch_compile
    fp4_gemm_backend fp8_gemm_backend kv_cache_dtype load_format mamba_full_memory_ratio mamba_ssm_dtype
    mm_feature_transport moe_runner_backend num_continuous_decode_steps quantization reasoning_parser
    speculative_algorithm speculative_draft_model_path speculative_draft_model_revision
    speculative_dspark_block_size speculative_eagle_topk speculative_num_draft_tokens speculative_num_steps
    tokenizer_path tool_call_parser torch_compile_max_bs trust_remote_code""",
)
LLAMA_CPP = Runtime(
    "llama-cpp",
    "llama.cpp",
    r"(\S*llama-server) ",
    "ghcr.io/spark-arena/dgx-llama-cpp:latest",
    model_flags=("-m", "--model", "-hf", "-hfr", "--hf-repo"),
    name_flags=("--alias", "-a"),
    group_flags={"--rpc": "${workers}"},
    bare_command="llama-server -m {model} --no-mmap",
    renamed={"temperature": "--temp", "max_model_len": "--ctx-size"},
    hyphenated="""api_key batch_size cache_type_k cache_type_v chat_template cont_batching ctx_size flash_attn
    jinja min_p n_gpu_layers no_webui parallel reasoning_format split_mode threads top_k top_p ubatch_size""",
)
TENSORRT = Runtime(
    "trtllm",
    starts=r"trtllm-serve |mpirun .*trtllm",
    bare_command="trtllm-serve {model}",
    renamed={
        "tensor_parallel": "--tp_size",
        "pipeline_parallel": "--pp_size",
        "expert_parallel": "--ep_size",
        "max_model_len": "--max_seq_len",
        **{
            name: f"--{name}" for name in ("backend", "max_batch_size", "max_num_tokens", "trust_remote_code")
        },
        "kv_cache_free_gpu_memory_fraction": "--kv_cache_free_gpu_memory_fraction",
    },
)
BY_RANK = {
    "--rank": "${rank}",
    "--world-size": "${world_size}",
    "--master-addr": "${head_addr}",
    "--master-port": "${rendezvous_port}",
}
RUNTIMES = {
    **dict.fromkeys(("vllm", "vllm-distributed", "vllm-ray", "eugr-vllm"), VLLM),
    **dict.fromkeys(("llama-cpp", "llama.cpp"), LLAMA_CPP),
    "sglang": SGLANG,
    "trtllm": TENSORRT,
    **{name: Runtime(name, group_flags=BY_RANK) for name in ("atlas", "tokenary")},
}
ON_UNLESS_TOLD = (
    *("enable_prefix_caching", "enable_chunked_prefill", "async_scheduling"),
    *("enable_flashinfer_autotune", "scheduler_reserve_full_isl"),
)
BUILT_IN: dict[str, dict[str, object]] = {
    "vllm": {"gpu_memory_utilization": 0.8},
    "sglang": {"gpu_memory_utilization": 0.8},
    "trtllm": {"backend": "pytorch"},
}
"""The defaults that sparkrun supplies on a Spark."""


def runtime_of(recipe: Recipe) -> Runtime:
    if name := recipe.runtime.lower():
        return RUNTIMES.get(name) or Runtime(name)
    start = " ".join(recipe.command.replace("\\\n", "").split()) + " "
    return next((one for one in (SGLANG, LLAMA_CPP, TENSORRT) if re.match(one.starts, start)), VLLM)


def asks_for_ray(recipe: Recipe, in_command: str | None) -> bool:
    """`in_command` is what the command gives as its backend, which a default overrules."""
    backend = recipe.defaults.get("distributed_executor_backend") or in_command
    return backend == "ray" or (backend is None and recipe.runtime.lower() in ("vllm-ray", "eugr-vllm"))


def command_of(recipe: Recipe, runtime: Runtime) -> tuple[str, list[str]]:
    """The template, and the defaults that went into it other than as placeholders."""
    if recipe.command.strip():
        return recipe.command, []
    if not runtime.bare_command:
        raise Unconvertible(
            f'is missing, and sparkctl does not know how "{runtime.name}" is started; add one'
        )
    flags = {name: f"--{name.replace('_', '-')}" for name in ("host", "port", *runtime.hyphenated.split())}
    flags |= runtime.renamed
    words, consumed = [runtime.bare_command], []
    for name, value in (BUILT_IN.get(runtime.name, {}) | recipe.defaults).items():
        if name in flags and value is not None:
            words += _flag(name, flags[name], value)
            consumed.append(name)
    return " ".join(words), consumed


def _flag(name: str, flag: str, value: object) -> list[str]:
    if isinstance(value, bool) and name == "flash_attn":
        return [flag, "on" if value else "off"]
    if isinstance(value, bool):
        return [flag] if value else [f"--no-{flag[2:]}"] if name in ON_UNLESS_TOLD else []
    if isinstance(value, list):
        return [flag, shlex.join(map(str, value))]
    if isinstance(value, dict):
        return [flag, shlex.quote(json.dumps(value)).replace("{", "{{").replace("}", "}}")]
    # JSON is one word, and a row of numbers is several.
    return [flag, f"'{{{name}}}'" if str(value).startswith(("{", "[")) else f"{{{name}}}"]
