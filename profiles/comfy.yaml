# ComfyUI beside whatever runs: `sparkctl up comfy --add`, and later `sparkctl down comfy`.
#
# You need ComfyUI at ~/ComfyUI on the first node, with its virtual environment in ~/ComfyUI/.venv. The model must leave
# it room with `memory.reserve`, as qwen-tp2 does. ComfyUI has no keys, so it listens on loopback: reach it with
# `ssh -L 8188:127.0.0.1:8188 spark-a` (with your node's name), or set `host`.
description: ComfyUI for images, to add beside any model with `up comfy --add`
workloads:
  comfy:
    engine: comfyui
    class: burst
    nodes: 1
    cwd: ~/ComfyUI
    build:
      binary: ~/ComfyUI/.venv/bin/python
    # ComfyUI may pin up to 90% of the memory that the GPU shares. Builds up to 0.3.64 refuse this flag.
    # args: [--disable-pinned-memory]
    memory:
      needs: 12GiB
