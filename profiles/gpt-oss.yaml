# What you need on the first node:
#   - llama-server on the PATH, built with CUDA
#   - the F16 file of unsloth/gpt-oss-120b-GGUF (about 65 GB) at ~/models/gpt-oss-120b-F16.gguf
description: gpt-oss-120b on llama.cpp, on one Spark
workloads:
  gpt-oss:
    engine: llama.cpp
    model: ~/models/gpt-oss-120b-F16.gguf
    port: 8005
    args: [
      --alias, gpt-oss-120b,
      -c, 16384,
      -b, 2048,
      -ub, 2048,
      -ngl, 999,
      --jinja,
      --flash-attn, on,
      -ctk, q4_0,
      -ctv, q4_0,
      --kv-unified,
      # Builds before about b10884 spell this --no-mmap.
      --load-mode, none,
    ]
    memory:
      needs: 66GiB
