# What you need:
#   - llama-server on the first node's PATH and ggml-rpc-server on the second's, both built with
#     CUDA and -DGGML_RPC=ON (for an older build, set `workers: {build: {binary: rpc-server}}`)
#   - on the first node only, the six UD-Q2_K_XL shards (188 GiB) of
#     unsloth/NVIDIA-Nemotron-3-Ultra-550B-A55B-GGUF in ~/models/nemotron-3-ultra
description: Nemotron 3 Ultra on llama.cpp, its layers split over two Sparks by RPC
vars:
  # A cautious start, not a measured limit.
  context: 16384
workloads:
  nemotron:
    engine: llama.cpp
    nodes: 2
    exclusive: true
    model: ~/models/nemotron-3-ultra/NVIDIA-Nemotron-3-Ultra-550B-A55B-UD-Q2_K_XL-00001-of-00006.gguf
    port: 8000
    args: [
      --alias, nemotron-3-ultra,
      -c, "${vars.context}",
      -ngl, 999,
      -fit, off,
      # Builds before about b10884 spell this --no-mmap.
      --load-mode, none,
    ]
    memory:
      needs: 95GiB
