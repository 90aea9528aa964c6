"""The lines that any engine may print, since they come from NCCL, PyTorch, CUDA, Docker or the system."""

import re

from sparkctl.engines.projects import (
    B12X,
    ERRNO,
    FLARE,
    FLASHINFER,
    LIBNCCL,
    LLAMA,
    NCCL,
    REPORT,
    SGLANG,
    UNRECORDED_REPORT,
    VLLM,
)
from sparkctl.engines.signatures import Cure, curable, fatal, race

MORE_MEMORY = "see what else holds memory with `sparkctl top` and stop it, or ask the engine for less"
MORE_FOR_KV = "lower `memory.reserve`, raise the engine's memory fraction, or use more nodes"
FABRIC = "run `sparkctl preflight`, which checks the cables and addresses"
INSTALL_THE_TOOLKIT = (
    "on the node, run `sudo apt install nvidia-container-toolkit`, `sudo nvidia-ctk cdi generate "
    "--output=/var/run/cdi/nvidia.yaml` and, while no container serves, `sudo systemctl restart docker`"
)
SEE_ARGS = "correct `args`; `sparkctl up PROFILE --dry-run` shows each rank's command line"

HARMLESS = re.compile(
    r"NCCL INFO"  # NCCL is still retrying, or lacks an optional part; only a WARN is final
    r"|GID table changed"
    r"|No available shared memory broadcast block found"
    r"|Ignore import error when loading"
    r"|Unexpected error during package walk"
    r'|Failed to check the "should dump" flag on TCPStore'
    r"|sendBytes failed"
)

_RDMA = (
    curable(
        "gid-empty",
        r"ibv_modify_qp failed with (61\b|error No data available)",
        "the GID slot (RoCE address) that NCCL used is empty",
        Cure.GIDS,
        FABRIC,
        REPORT(
            "tonyd2wild/DeepSeek-v4-Flash-Vision-Exp-DSpark-1M-NVFP4-KV-2x-DGX-Spark#40", "failed with 61"
        ),
    ),
    curable(
        "gid-wrong",
        r"ibv_modify_qp failed with (22\b|error Invalid argument)",
        "a GID slot holds an IPv6 address, or belongs to the wrong port",
        Cure.GIDS,
        FABRIC,
        UNRECORDED_REPORT("ibv_modify_qp failed with 22"),
        NCCL(LIBNCCL, "ibv_modify_qp"),
    ),
    race(
        "rail-timeout",
        r"ibv_modify_qp failed with (110\b|error Connection timed out)",
        "another node did not answer over RoCE",
        UNRECORDED_REPORT("ibv_modify_qp failed with 110"),
        NCCL(LIBNCCL, "ibv_modify_qp"),
    ),
    curable(
        "rail-loss",
        r"IBV_WC_RETRY_EXC_ERR|Got completion from peer.*(with error 12|status=12)\b",
        "a rail lost packets; the usual causes are unequal MTUs, a lost "
        "link, or an address that was not resolved yet",
        Cure.PING,
        "give both ends of each rail the same MTU, and check the cable",
        NCCL(LIBNCCL, "Got completion from peer"),
        once=True,
    ),
    curable(
        "register",
        r"ibv_reg_mr\w*( failed with error|\([^)]*\):) Cannot allocate memory",
        "RDMA could not register memory, as happens when the page cache is full",
        Cure.CACHES,
        "run `sparkctl setup`, so that sparkctl may drop the page cache, and "
        "then `sparkctl preflight --only memlock`",
        REPORT("MiaAI-Lab/DeepSeek-v4-Flash-DSpark-2x-DGX-Spark#259", "ibv_reg_mr_iova2 failed with error"),
        FLARE("helios/src/execution/roce.rs", "RoCE transport setup failed"),
    ),
    curable(
        "roce-link",
        r"RoCE (queue-pair connect failed|proxy failed|collective on rank \d+ timed out)",
        "the engine's own RoCE transport could not reach a peer",
        Cure.GIDS,
        FABRIC,
        FLARE("helios/src/execution/roce.rs", "RoCE queue-pair connect failed"),
        B12X("b12x/comm/roce/roce_oneshot.py", "RoCE proxy failed"),
        B12X("b12x/comm/roce/roce_oneshot.py", "RoCE collective on rank"),
    ),
    fatal(
        "no-rdma",
        r"Failed to initialize any NET plugin",
        "NCCL sees no RDMA device",
        "take NCCL_IB_HCA out of `env` if it is there, and see that a container is given /dev/infiniband",
        NCCL(LIBNCCL, "Failed to initialize any NET plugin"),
    ),
)

_MEETING = (
    fatal(
        "no-interface",
        r"Bootstrap : no socket interface found|Unable to find address for: ",
        "the interface named for the ranks to meet on is not on this node",
        "take the *_SOCKET_IFNAME variables out of `env`, since sparkctl sets them",
        NCCL(LIBNCCL, "no socket interface found"),
        REPORT("spark-arena/sparkrun#275", "Unable to find address for: "),
    ),
    fatal(
        "gloo-loopback",
        r"connectFullMesh failed.*remote=\[127\.0\.[01]\.1\]",
        "Gloo used the loopback address",
        "take GLOO_SOCKET_IFNAME out of `env`, since sparkctl sets it",
        GLOO := UNRECORDED_REPORT("Gloo connectFullMesh failed"),
    ),
    race("gloo", r"connectFullMesh failed", "Gloo could not reach a peer", GLOO),
    race(
        "no-worker",
        r"DistStoreError: Timed out after",
        "a worker never joined",
        REPORT("eugr/spark-vllm-docker#335", "DistStoreError: Timed out after"),
        once=True,
    ),
    race(
        "no-head",
        r"DistNetworkError: The client socket has timed out",
        "a worker could not reach rank 0",
        REPORT("vllm-project/vllm#19670", "The client socket has timed out"),
        once=True,
    ),
    race(
        "store-lost",
        r"Failed to recv, got 0 bytes",
        "a worker lost its connection to rank 0",
        REPORT("MiaAI-Lab/DeepSeek-v4-Flash-DSpark-2x-DGX-Spark#38", "Failed to recv, got 0 bytes"),
    ),
    curable(
        "port-taken",
        r"EADDRINUSE|[Aa]ddress already in use|couldn't bind HTTP server socket|Failed to create server socket",
        "a port is already in use",
        Cure.LEFTOVERS,
        "stop the program that listens on it, or set another `port` or `rendezvous_port`",
        REPORT("verl-project/verl#5889", "EADDRINUSE"),
        LLAMA("tools/server/server-http.cpp", "couldn't bind HTTP server socket"),
        LLAMA("ggml/src/ggml-rpc/ggml-rpc.cpp", "Failed to create server socket"),
        once=True,
    ),
)

_MEMORY = (
    curable(
        "start-check",
        r"on startup is less than desired GPU memory utilization",
        "less memory is available than the engine asks for",
        Cure.MEMORY,
        MORE_MEMORY,
        VLLM("vllm/v1/worker/utils.py", "is less than desired GPU memory utilization"),
        once=True,
    ),
    curable(
        "cuda-memory",
        r"CUDA error: out of memory|CUDA out of memory|cudaMalloc failed: out of memory"
        r"|CUDA_ERROR_OUT_OF_MEMORY|exceeds device memory budget",
        "the GPU driver was refused memory",
        Cure.MEMORY,
        MORE_MEMORY,
        REPORT("MiaAI-Lab/Qwen3.8-Flash-Next-Dual-DGX-Sparks#61", "CUDA out of memory"),
        REPORT("MiaAI-Lab/GLM-5.3-Flash-EXL3-2x-DGX-Sparks#205", "exceeds device memory budget"),
        LLAMA("ggml/src/ggml-cuda/ggml-cuda.cu", "cudaMalloc failed"),
        once=True,
    ),
    curable(
        "profiling",
        r"Error in memory profiling",
        "something else freed memory while the engine measured it",
        Cure.MEMORY,
        "start the model again while nothing else starts or stops on its nodes",
        VLLM("vllm/v1/worker/gpu_worker.py", "Error in memory profiling"),
    ),
    curable(
        "no-kv-room",
        r"No available memory for the cache blocks|Loaded weights leave no GPU memory for the KV cache"
        r"|Not enough memory\. Please try to increase",
        "the weights leave no memory for the KV cache",
        Cure.CACHES,
        MORE_FOR_KV,
        VLLM("vllm/v1/core/kv_cache_planning.py", "No available memory for the cache blocks"),
        SGLANG("sglang/srt/mem_cache/kv_cache_configurator.py", "Loaded weights leave no GPU memory"),
        SGLANG("sglang/srt/model_executor/pool_configurator.py", "Not enough memory. Please try to increase"),
        once=True,
    ),
    fatal(
        "context-too-long",
        r"To serve at least one request with the models?'s max seq len",
        "the KV cache cannot hold one request of the full context",
        f"lower --max-model-len in `args`, or give the KV cache more: {MORE_FOR_KV}",
        VLLM(
            "vllm/v1/core/kv_cache_planning.py", "To serve at least one request with the model's max seq len"
        ),
    ),
    curable(
        "unbalanced",
        r"The memory capacity is unbalanced",
        "one node has over 10% less memory available than another",
        Cure.MEMORY,
        "see what holds memory on the fullest node with `sparkctl top`, and stop it",
        SGLANG("sglang/srt/distributed/bootstrap.py", "The memory capacity is unbalanced"),
        once=True,
    ),
    fatal(
        "compilers-killed",
        # An older ninja gives no code, and the compiler's shell says only "Killed" inside the logged error.
        r"FAILED: \[code=137\]|Killed signal terminated program|died due to signal 9\b|\] Killed$",
        "a kernel compiler was killed, as happens when the compilers run out of memory",
        "set `MAX_JOBS: 1` in `env`, or hold more back with `memory.reserve`",
        REPORT("flashinfer-ai/flashinfer#3634", "FAILED: [code=137]"),
        REPORT("NVIDIA/cudf#8018", "died due to signal 9"),
        REPORT("NVlabs/nvdiffrast#183", "Killed signal terminated program"),
    ),
)

DISK_FULL = fatal(
    "disk-full",
    r"No space left on device",
    "a disk, or the shared memory, is full",
    "`sparkctl disk` shows what can be removed, and `df -h` on the node shows which disk is full",
    ERRNO("No space left on device"),
)
_HOST = (
    fatal(
        "remove-ipc",
        r"SemLock\._rebuild",
        "logind deleted the rank's shared memory when the user's last login ended",
        "run `sparkctl setup`, or `sudo loginctl enable-linger $USER` on the node",
        REPORT("spark-arena/sparkrun#285", "SemLock._rebuild"),
    ),
    fatal(
        "open-files",
        r"Too many open files",
        "the rank ran into its limit of open files",
        "take any `--ulimit nofile` out of `docker.args`; for a native rank, raise `ulimit -Hn` on the node",
        ERRNO("Too many open files"),
    ),
    DISK_FULL,
    fatal(
        "other-processor",
        r"[Ee]xec format error",
        "the build is for another processor",
        "use a build for arm64 (aarch64), which is what a Spark has",
        REPORT("mmartial/ComfyUI-Nvidia-Docker#96", "exec format error"),
    ),
    fatal(
        "driver-old",
        r"CUDA driver version is insufficient|Error 803: system has unsupported display driver",
        "the driver is too old for this build, or a stale compatibility library hides it",
        "take any cuda/compat folder off LD_LIBRARY_PATH, or upgrade the driver",
        REPORT("graham33/nixos-dgx-spark, playbooks/nccl-two-sparks", "CUDA driver version is insufficient"),
    ),
    fatal(
        "image-too-new",
        r"nvidia-container-cli: requirement error",
        "the image needs a newer driver",
        "use an image for this driver's CUDA, or try it with NVIDIA_DISABLE_REQUIRE: 1 in `env`",
        UNRECORDED_REPORT("requirement error: unsatisfied condition"),
    ),
    fatal(
        "reboot-pending",
        r"[Dd]river/library version mismatch",
        "the driver's packages are newer than its loaded module",
        "run `sudo reboot` on the node",
        REPORT("NVIDIA/nvidia-container-toolkit#394", "driver/library version mismatch"),
    ),
    fatal(
        "no-gpu-for-docker",
        r"CDI device|could not select device driver|docker --gpus flag\) is not supported|GPU vendor"
        r"|nvidia-container-(cli|runtime-hook)\b",
        "Docker cannot give a container the GPU",
        INSTALL_THE_TOOLKIT,
        UNRECORDED_REPORT("unresolvable CDI devices"),
        REPORT("eugr/spark-vllm-docker#129", "docker --gpus flag) is not supported"),
    ),
    race(
        "gpu-taken-away",
        r"Failed to initialize NVML: Unknown Error",
        "the container lost its GPU, as happens when systemd is reloaded",
        REPORT("NVIDIA/cloud-native-docs, container-toolkit/troubleshooting.md", "NVML: Unknown Error"),
        once=True,
    ),
    fatal(
        "wrong-build",
        r"cudaErrorUnsupportedPtxVersion|compiled with an unsupported toolchain"
        r"|no kernel image is available for execution",
        "the build does not suit this driver or the GB10",
        "use a build for sm_121 and this driver",
        REPORT("Blackwellboy/model-serving-minefield, traps/08", "cudaErrorUnsupportedPtxVersion"),
    ),
    fatal(
        "no-compiler",
        r"Could not find nvcc|No such file or directory: '(\S*/)?(ninja|nvcc)'",
        "a kernel has to be compiled, and ninja or nvcc is missing",
        "install ninja beside the engine, and set CUDA_HOME in `env` to the CUDA toolkit's folder",
        FLASHINFER("flashinfer/jit/cpp_ext.py", "Could not find nvcc"),
    ),
)

_MODEL = (
    fatal(
        "damaged-weights",
        r"Error while deserializing header|MetadataIncompleteBuffer|data is not within the file bounds",
        "a weight file is truncated or damaged",
        "`sparkctl verify PROFILE` names the file, and `sparkctl sync PROFILE` repairs it",
        REPORT("huggingface/safetensors, safetensors/src/tensor.rs", "MetadataIncompleteBuffer"),
        LLAMA("src/llama-model-loader.h", "data is not within the file bounds"),
    ),
    fatal(
        "not-cached",
        r"LocalEntryNotFoundError",
        "a model is not in the node's Hugging Face cache",
        "run `sparkctl sync PROFILE`, which puts the model on every node",
        REPORT("luisefigueroa/pulsar-gb10-vllm-stack, docs/TROUBLESHOOTING.md", "LocalEntryNotFoundError"),
    ),
    fatal(
        "heads",
        r"attention heads.* must be divisible by tensor parallel size",
        "the model's attention heads cannot be split over this many nodes",
        "use a number of nodes that divides them, or put "
        "`--pipeline-parallel-size` in `args`, with the number of nodes",
        VLLM("vllm/config/model.py", " must be divisible by tensor parallel size "),
    ),
    fatal(
        "unknown-model",
        r"Model architectures .* are not supported for now|unknown model architecture: ",
        "this build does not know the model's architecture",
        "use a newer build, or the one that the model's card names",
        VLLM("vllm/model_executor/models/registry.py", "are not supported for now"),
        LLAMA("src/llama-model.cpp", "unknown model architecture: "),
    ),
    fatal(
        "beyond-the-model",
        r"ValueError: .*\) is greater than the derived (max_model_len|context_length)"
        r"|Value error, User-specified max_model_len",
        "the context in `args` is longer than the model allows",
        "lower the context to the model's own limit, which the quoted line gives",
        VLLM("vllm/config/model.py", "than the derived max_model_len"),
        SGLANG("sglang/srt/configs/model_config.py", "is greater than the derived context_length"),
    ),
)

KILLED = curable(
    "killed",
    r"(died unexpectedly|died during initialization) \(exit code: -9\)|Failed core proc\(s\): \{[^}]*: -9"
    r"|Scheduler.* terminated with -9|^\S*sh: line \d+: +\d+ Killed\b|^Killed$",
    "one of its processes was killed, as the kernel does when memory runs out",
    Cure.RETRY,
    "hold more back with `memory.reserve`, or run less beside it; `journalctl "
    "-k` on the node shows whether the kernel did it",
    VLLM("vllm/v1/executor/multiproc_executor.py", "died unexpectedly (exit code: %s)"),
    VLLM("vllm/v1/engine/utils.py", "Failed core proc(s): "),
    SGLANG("sglang/srt/entrypoints/engine.py", "scheduler died during initialization "),
    SGLANG("sglang/srt/managers/data_parallel_controller.py", "terminated with {proc.exitcode}"),
    once=True,
)

SIGNATURES = (
    *_RDMA,
    *_MEETING,
    *_MEMORY,
    *_HOST,
    *_MODEL,
    fatal(
        "bad-argument",
        r"(?<!CUDA )(?<!runtime )error: "
        r"(unrecognized arguments|(invalid|unexpected|unknown) argument(:| ')|invalid value|argument |ambiguous option)"
        r"|error while handling argument|cannot be converted to <function loads",
        "the engine rejected an argument",
        SEE_ARGS,
        VLLM("vllm/engine/arg_utils.py", "cannot be converted to"),
        LLAMA("common/arg.cpp", "error while handling argument"),
    ),
    KILLED,
    race(
        "nccl",
        r"NCCL error(:| in: .*,) (remote process exited|unhandled system error)|ncclRemoteError"
        r"|socketProgress: Connection closed by remote peer|exceeded error retry count",
        "NCCL lost a peer while the ranks were meeting",
        NCCL(LIBNCCL, "remote process exited or there was a network error"),
        NCCL(LIBNCCL, "Connection closed by remote peer"),
    ),
)

# A parent's report that one of its children has ended. The cause is in what the child printed, if anywhere.
CHILD_ENDED = (
    VLLM("vllm/v1/engine/utils.py", "Engine core initialization failed"),
    VLLM("vllm/v1/executor/multiproc_executor.py", "WorkerProc initialization failed"),
    VLLM("vllm/v1/executor/multiproc_executor.py", "Executor failed."),
    VLLM("vllm/v1/executor/multiproc_executor.py", " died unexpectedly"),
    VLLM("vllm/v1/engine/exceptions.py", "EngineCore encountered an issue"),
    SGLANG("sglang/srt/entrypoints/engine.py", "Initialization failed. Please see the error messages above"),
    SGLANG("sglang/srt/entrypoints/engine.py", "scheduler died during initialization"),
    REPORT("sgl-project/sglang, srt/entrypoints/engine.py before 1.0", "scheduler is dead"),
)
# What a process raises because another has gone, or because it is being stopped.
FALLOUT = re.compile(
    r"^(\w+\.)*(KeyboardInterrupt|SystemExit|CancelledError|BrokenPipeError|ConnectionResetError)\b|^EOFError$"
    r"|^RuntimeError: cancelled$|Connection (closed|reset) by peer"
)
# The code that reads compiled kernels back. An error that is raised under it points to a damaged cache.
CACHE_READERS = (
    REPORT("hunto/LocalMamba#25", "triton/runtime/cache.py"),
    REPORT("ls1intum/edutelligence#579", "torch/_inductor/standalone_compile.py"),
    REPORT("ls1intum/edutelligence#579", "vllm/compilation/caching.py"),
)
