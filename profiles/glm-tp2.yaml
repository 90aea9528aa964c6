# Bring, on both nodes, following github.com/tonyd2wild/GLM-5.3-Flash-NVFP4-DFlash2-2x-DGX-Spark:
#   - the image below
#   - nvidia/GLM-5.3-Flash-NVFP4 and the drafter incoai/GLM-5.3-Flash-DFlash2 in the Hugging Face cache
#   - that recipe's top-k patch. Its launch script says which file of the image the patch replaces;
#     add that mount in a profile of your own:
#       extends: glm-tp2
#       workloads: {glm: {docker: {mounts: ["~/glm/topk-patch.py:/that/file.py:ro"]}}}
description: GLM-5.3 Flash with a DFlash drafter on vLLM across two Sparks
vars:
  drafts: 7
workloads:
  glm:
    engine: vllm
    nodes: 2
    build:
      image: ghcr.io/tonyd2wild/vllm-glm53-flash:sm121-v11-dflash2
    model: nvidia/GLM-5.3-Flash-NVFP4
    port: 8000
    args: [
      --gpu-memory-utilization, "0.85",
      --kv-cache-memory, 8589934592,
      --kv-cache-dtype, fp8_e4m3,
      --max-model-len, 262144,
      --max-num-seqs, 6,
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
      # More compilers at once have set off the OOM killer after the load.
      MAX_JOBS: 2
      FLASHINFER_NVCC_THREADS: 1
    timeouts:
      start: 1h
