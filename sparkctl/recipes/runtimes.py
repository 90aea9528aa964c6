"""The engines that recipes name, and what sparkrun gives each unasked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from sparkctl.engines.names import sglang, vllm
from sparkctl.recipes.recipe import Recipe

SIZES = ("tensor_parallel", "pipeline_parallel", "data_parallel")
ANY = "*"
ON_A_GB10 = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True", "CUTE_DSL_ARCH": "sm_121a"}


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
    """The other defaults that become flags, or ANY."""
    switches: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The words for true and for false, where those are not the bare flag and nothing."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    """With `defaults`, what sparkrun supplies on a Spark, and so what its recipes were tuned with."""


def _switches(names: str, true: str, false: str) -> dict[str, tuple[str, str]]:
    flags = {name: name.replace("_", "-") for name in names.split()}
    return {name: (true.format(flag), false.format(flag)) for name, flag in flags.items()}


VLLM = Runtime(
    "vllm",
    "vllm",
    r"(\S*vllm) serve |(\S*python[\d.]*) -m vllm\.entrypoints\.(?:openai\.api_server|cli\.main serve) ",
    "ghcr.io/spark-arena/dgx-vllm-eugr-nightly-tf5:latest",
    (vllm.TENSOR.spellings, vllm.PIPELINE.spellings, vllm.DATA.spellings),
    vllm.MODEL.names,
    vllm.SERVED_NAME.spellings,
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
    _switches(
        """async_scheduling enable_chunked_prefill enable_flashinfer_autotune enable_prefix_caching
        scheduler_reserve_full_isl""",
        "--{}",
        "--no-{}",
    ),
    {"gpu_memory_utilization": 0.8},
    ON_A_GB10,
)
SGLANG = Runtime(
    "sglang",
    "sglang",
    r"(\S*sglang) serve |(\S*python[\d.]*) -m sglang\.launch_server ",
    "scitrera/dgx-spark-sglang:latest",
    (sglang.TENSOR.spellings, sglang.PIPELINE.spellings, sglang.DATA.spellings),
    sglang.MODEL.names,
    sglang.SERVED_NAME.spellings,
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
    defaults={"gpu_memory_utilization": 0.8},
    env=ON_A_GB10,
)
LLAMA_CPP = Runtime(
    "llama-cpp",
    "llama.cpp",
    r"(\S*llama-server) ",
    "scitrera/dgx-spark-llama-cpp:latest",
    model_flags=("-m", "--model", "-hf", "-hfr", "--hf-repo"),
    name_flags=("--alias", "-a"),
    group_flags={"--rpc": "${workers}"},
    bare_command="llama-server -m {model}",
    renamed={"temperature": "--temp", "max_model_len": "--ctx-size"},
    hyphenated="""api_key batch_size cache_type_k cache_type_v chat_template cont_batching ctx_size flash_attn
    jinja min_p mmap n_gpu_layers no_webui parallel presence_penalty reasoning_format split_mode threads top_k
    top_p ubatch_size webui""",
    switches=_switches("mmap webui", "", "--no-{}") | _switches("flash_attn", "--{} on", "--{} off"),
    defaults={"mmap": False},
)
TENSORRT = Runtime(
    "trtllm",
    starts=r"trtllm-serve |mpirun .*trtllm",
    image="nvcr.io/nvidia/tensorrt-llm/release:latest",
    bare_command="trtllm-serve {model}",
    renamed={
        "tensor_parallel": "--tp_size",
        "pipeline_parallel": "--pp_size",
        "expert_parallel": "--ep_size",
        "max_model_len": "--max_seq_len",
        "backend": "--backend",
        **{name: f"--{name}" for name in ("max_batch_size", "max_num_tokens", "trust_remote_code")},
        "kv_cache_free_gpu_memory_fraction": "--kv_cache_free_gpu_memory_fraction",
    },
    defaults={"backend": "pytorch"},
)
BY_RANK = {
    "--rank": "${rank}",
    "--world-size": "${world_size}",
    "--master-addr": "${head_addr}",
    "--master-port": "${rendezvous_port}",
}
ATLAS = Runtime(
    "atlas",
    image="azeezish/atlas-gb10:latest",
    name_flags=("--model-name",),
    group_flags=BY_RANK,
    bare_command="spark serve {model}",
    renamed={
        "tensor_parallel": "--tp-size",
        "max_model_len": "--max-seq-len",
        "max_num_batched_tokens": "--max-prefill-tokens",
        "api_key": "--auth-token",
    },
    hyphenated=ANY,
    switches=_switches(
        """content_loop_watchdog disable_tool_grammar exact_verify gdn_fused_norm high_speed_swap_graph
        prefill_varlen_batch ssm_batched_recurrent ssm_tail_midchunk""",
        "--{} true",
        "--{} false",
    ),
    env={
        **dict.fromkeys(("NCCL_NET_GDR_LEVEL", "NCCL_NET_GDR_C2C", "NCCL_DMABUF_ENABLE"), "0"),
        **dict.fromkeys(("NCCL_NVLS_ENABLE", "NCCL_CUMEM_HOST_ENABLE"), "0"),
        "NCCL_ALGO": "Ring",
        "NCCL_PROTO": "Simple",
        "NCCL_BUFFSIZE": "33554432",
        "NCCL_MIN_NCHANNELS": "1",
        "NCCL_MAX_NCHANNELS": "2",
        "NCCL_IB_TIMEOUT": "22",
        "NCCL_IB_RETRY_CNT": "7",
    },
)
MAX = Runtime(
    "modular-max",
    image="modular/max-nvidia-full:latest",
    name_flags=("--served-model-name",),
    bare_command="max serve --model {model}",
    renamed={
        "max_model_len": "--max-length",
        "max_num_seqs": "--max-batch-size",
        "quantization": "--quantization-encoding",
    },
    hyphenated="devices",
)
TOKENARY = Runtime("tokenary", image="scitrera/tokenary:latest", group_flags=BY_RANK)
FLARE = Runtime("flare", "flare", r"(\S*flare) run ", name_flags=("--served-model-name",))
RUNTIMES = {
    **dict.fromkeys(("vllm", "vllm-distributed", "vllm-ray", "eugr-vllm"), VLLM),
    **dict.fromkeys(("llama-cpp", "llama.cpp"), LLAMA_CPP),
    **{runtime.name: runtime for runtime in (SGLANG, TENSORRT, ATLAS, MAX, TOKENARY, FLARE)},
}


def runtime_of(recipe: Recipe) -> Runtime:
    if name := recipe.runtime.lower():
        return RUNTIMES.get(name) or Runtime(name)
    start = " ".join(recipe.command.replace("\\\n", "").split()) + " "
    return next((one for one in (SGLANG, LLAMA_CPP, TENSORRT) if re.match(one.starts, start)), VLLM)


def asks_for_ray(recipe: Recipe, in_command: str | None) -> bool:
    """Return True if a recipe runs on Ray. `in_command` is the command's backend, which a default overrules."""
    backend = recipe.defaults.get("distributed_executor_backend") or in_command
    return backend == "ray" or (backend is None and recipe.runtime.lower() in ("vllm-ray", "eugr-vllm"))
