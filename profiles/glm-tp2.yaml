# What you need on both nodes, following github.com/tonyd2wild/GLM-5.3-Flash-NVFP4-DFlash2-2x-DGX-Spark:
#   - the image below
#   - nvidia/GLM-5.3-Flash-NVFP4 and the drafter incoai/GLM-5.3-Flash-DFlash2 in the Hugging Face cache
#   - that repository's docker/sparse_attn_indexer_kpool_sm121.py, as ~/glm/topk-patch.py
#
# If requests with images fail, mount that recipe's chat_template_mm.jinja too, and add --chat-template.
# Its author also runs `sudo sysctl vm.swappiness=0`, to avoid a livelock during the load. sparkctl does not.
description: GLM-5.3 Flash with a DFlash drafter on vLLM across two Sparks
vars:
  drafts: 7
workloads:
  glm:
    engine: vllm
    nodes: 2
    build:
      image: ghcr.io/tonyd2wild/vllm-glm53-flash:sm121-v11-dflash2
    docker:
      mounts:
        # Without this patch the engine dies on any answer past about 24K tokens of context.
        - ~/glm/topk-patch.py:/usr/local/lib/python3.12/dist-packages/vllm/model_executor/layers/sparse_attn_indexer_kpool.py:ro
    model: nvidia/GLM-5.3-Flash-NVFP4
    port: 8000
    args: [
      --gpu-memory-utilization, "0.85",
      --kv-cache-memory-bytes, 8589934592,
      --kv-cache-dtype, fp8_e4m3,
      --max-model-len, 262144,
      --max-num-seqs, 6,
      --max-num-batched-tokens, 8192,
      # Profiling for video takes a burst of memory during the start.
      --limit-mm-per-prompt, {image: 2, video: 0},
      --trust-remote-code,
      --block-size, 2304,
      --moe-backend, marlin,
      --enforce-eager,
      --tool-call-parser, glm47,
      --reasoning-parser, glm45,
      --enable-auto-tool-choice,
      --speculative-config,
      {method: dflash, model: incoai/GLM-5.3-Flash-DFlash2, num_speculative_tokens: "${vars.drafts}"},
    ]
    env:
      FLASHINFER_DISABLE_VERSION_CHECK: 1
      FLASHINFER_CUDA_ARCH_LIST: 12.1a
      TORCH_CUDA_ARCH_LIST: 12.1a
      PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
    timeouts:
      start: 1h
