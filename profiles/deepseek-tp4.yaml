# What you need on all four nodes, following github.com/knapcio/DeepSeek-V4.1-Flash-4x-DGX-Spark-TP4:
#   - the image dsv41-4x-spark:local (the stock SGLang image lacks the Engram adapter)
#   - deepseek-ai/DeepSeek-V4.1-Flash at ~/models/DeepSeek-V4.1-Flash, which may be an NFS mount
#   - that node's packed Engram tables (about 48 GiB) in ~/dsv41/engram; they are tied to its rank,
#     so keep the order of the nodes
#   - the empty folder ~/dsv41/state
description: DeepSeek V4.1 Flash on SGLang across four Sparks
workloads:
  deepseek:
    engine: sglang
    nodes: 4
    exclusive: true
    build:
      image: dsv41-4x-spark:local
    docker:
      # This image's own boot.py builds SGLang's command line from the environment.
      entrypoint: image
      args: [--privileged]
      mounts:
        - ~/models/DeepSeek-V4.1-Flash:/models/DeepSeek-V4.1-Flash:ro
        - ~/dsv41/state:/state
        - ~/dsv41/engram:/engram
    command: [run]
    model: /models/DeepSeek-V4.1-Flash
    port: 8888
    # Once SGLang answers, boot.py tests it and warms it up, and exits if the test fails.
    ready: {log: "Ready: API on port"}
    openai: true
    env:
      NNODES: ${world_size}
      NODE_RANK: ${rank}
      TP_SIZE: ${world_size}
      EP_SIZE: 2
      DIST_INIT_ADDR: ${head_addr}:${rendezvous_port}
      HOST_IP: ${node_addr}
      SERVER_PORT: ${port}
      SERVED_MODEL_NAME: deepseek-v4.1-flash
      SKIP_PREPARE: 1
      # boot.py listens on every interface. To require a key:  API_KEY: {file: ../deepseek.key}
      # With a fraction above 0.92, SGLang has crashed or hung.
      MEM_FRACTION_STATIC: "0.80"
      MAX_TOTAL_TOKENS: 8000000
      CONTEXT_LENGTH: 262144
      MAX_RUNNING_REQUESTS: 16
      CHUNKED_PREFILL_SIZE: 4096
      SPEC_ALGO: DSPARK
      DSV41_TP_PAD: 0
      OFFLOAD_MODE: nvme
      DSV41_CACHE_GIB: 4
      DSV41_PACKED_DIR: /engram
      EXTRA_SGLANG_ARGS: >-
        --fp8-gemm-backend flashinfer_cutlass --watchdog-timeout 1800 --sleep-on-idle
        --weight-loader-drop-cache-after-load --enable-metrics
      # These four cut NCCL's pinned memory from 5 GB to 0.14 GB.
      NCCL_BUFFSIZE: 1048576
      NCCL_LL128_BUFFSIZE: 262144
      NCCL_PROTO: ^LL128
      NCCL_MAX_NCHANNELS: 8
    memory:
      needs: 90GiB
    timeouts:
      start: 1h
    api:
      # DeepSeek V4.1 has no medium effort.
      effort:
        map: {medium: high}
