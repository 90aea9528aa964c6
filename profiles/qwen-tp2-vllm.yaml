# What you need on both nodes:
#   - the image below
#   - local-inference-lab/Qwen3.8-Flash-Next-NVFP4-MXFP8-CSF-QAD, which holds the weights
#   - the folder serve-csf that tp1/prepare_csf.py of github.com/nero-/qwen38-flash-next-spark makes
#     from it, at ~/models/qwen38-csf. Its config.json names the weights' folder, so leave that where it is
#
# That image is documented with this checkpoint on one Spark; the two-Spark settings are its author's.
description: Qwen3.8 Flash Next (CSF-QAD) on vLLM across two Sparks
vars:
  drafts: 3
  # 24 GiB a node gave 2.7M tokens and left about 19 GiB. Lower it to make room for ComfyUI.
  kv_bytes: 25769803776
workloads:
  qwen:
    engine: vllm
    nodes: 2
    build:
      image: ghcr.io/jmni-labs/qwen38-spark-vllm:kk1007-csf
    docker:
      entrypoint: /usr/bin/python3
      # A table on disk needs io_uring, which Docker's default profile blocks.
      args: [--security-opt, seccomp=unconfined]
    model: ~/models/qwen38-csf
    port: 8000
    args: [
      --served-model-name, qwen,
      --quantization, nvfp4_csf,
      --load-format, nvfp4_csf,
      --trust-remote-code,
      --dtype, bfloat16,
      # With the KV cache pinned, the fraction only has to pass vLLM's start check.
      --gpu-memory-utilization, "0.80",
      --kv-cache-memory-bytes, "${vars.kv_bytes}",
      --kv-cache-dtype, fp8,
      --max-model-len, 262144,
      --max-num-seqs, 16,
      --max-num-batched-tokens, 8192,
      --enable-prefix-caching,
      --enable-chunked-prefill,
      --linear-backend, b12x,
      --moe-backend, b12x,
      --no-enable-flashinfer-autotune,
      --mm-encoder-tp-mode, data,
      --reasoning-parser, qwen3,
      --tool-call-parser, qwen3_xml,
      --enable-auto-tool-choice,
      --speculative-config, {method: mtp, num_speculative_tokens: "${vars.drafts}"},
    ]
    env:
      VLLM_PLUGINS: b12x_loader
      VLLM_USE_V2_MODEL_RUNNER: 1
      VLLM_SSM_CONV_STATE_LAYOUT: DS
      VLLM_WORKER_MULTIPROC_METHOD: spawn
      VLLM_ENABLE_ROCE_ALLREDUCE: 1
      B12X_POLICY_MODE: auto
      CUTE_DSL_ARCH: sm_121a
      TRITON_PTXAS_PATH: /usr/local/cuda/bin/ptxas
    memory:
      needs: 103GiB
    api:
      # Qwen's template takes low, medium and xhigh, and refuses anything else.
      effort:
        # By default it takes xhigh, which can mean 15 minutes for one answer.
        default: medium
        map: {minimal: low, high: xhigh, max: xhigh}
