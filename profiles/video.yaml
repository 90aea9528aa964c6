# Video beside a model has hard-locked a Spark with 40 GB to spare, so nothing else may share these
# nodes, whatever the arithmetic says. `sparkctl up video --until-idle 15m` brings the model back by itself.
#
# You need, on every node: ComfyUI at ~/ComfyUI with its virtual environment in ~/ComfyUI/.venv, and your
# video models. It listens on loopback: reach it with
# `ssh -L 8188:127.0.0.1:8188 spark-a` (with your node's name), or set `host`.
description: One ComfyUI on each Spark for video, and nothing else
workloads:
  ltx:
    engine: comfyui
    class: burst
    exclusive: true
    nodes: all
    cwd: ~/ComfyUI
    build:
      binary: ~/ComfyUI/.venv/bin/python
    # ComfyUI may pin up to 90% of the memory that the GPU shares. Builds up to 0.3.64 refuse this flag.
    # args: [--disable-pinned-memory]
    memory:
      # LTX-2.5 with NVFP4 weights has peaked at 29 GiB.
      needs: 32GiB
    timeouts:
      # A queue of clips takes a while.
      drain: 30m
