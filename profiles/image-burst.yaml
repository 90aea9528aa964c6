# The model keeps running while ComfyUI comes and goes in the memory that qwen-tp2 holds back.
#
# You need what qwen-tp2 needs, and on the first node ComfyUI at ~/ComfyUI with its virtual environment in
# ~/ComfyUI/.venv. ComfyUI has no keys, so it listens on loopback: reach it with
# `ssh -L 8188:127.0.0.1:8188 spark-a` (with your node's name), or set `host`.
#
# Every step of the model waits for the busier Spark: an owner saw 70 tokens/s fall to 45 during a render.
description: Qwen across two Sparks, with ComfyUI for images beside it
extends: qwen-tp2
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
