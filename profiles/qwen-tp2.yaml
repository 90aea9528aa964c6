# What you need:
#   - Flare on both nodes, at ~/flare/flare
#   - a core that was prepared for two ranks, on the first node, at ~/cores/qwen
#     (for instance from JMNI-Labs/Qwen3.8-Flash-Next-CSF-QAD-FLARE, 112 GB)
#   - that core's signing key approved on both nodes; `sparkctl preflight qwen-tp2` prints the commands
#   - about 66 GB of free disk on the second node, for its share of the core
#
# To change something, make a profile of your own that starts with `extends: qwen-tp2`.
description: Qwen3.8 Flash Next on Flare across two Sparks, with room for ComfyUI
vars:
  drafts: 3
workloads:
  qwen:
    engine: flare
    nodes: 2
    build:
      binary: ~/flare/flare
    model: ~/cores/qwen
    port: 8000
    args:
      # In RAM the table is about 10% faster at 16 requests, and costs most of the KV cache.
      - --embedding-table-storage
      - disk
      - --mtp-draft-tokens
      - ${vars.drafts}
      - --no-mtp-adaptive-verification
      # Without this, Flare asks Hugging Face at each start and may move to a newer core.
      - --offline
    env:
      # Read only by builds with the host-system-reserve patch, where it gains about 6 GiB of KV cache.
      FLARE_HOST_SYSTEM_RESERVE: 512M
    memory:
      # An owner got about 3.5M KV tokens with this, and over 5M with 16GiB and no ComfyUI.
      reserve: 28GiB
      needs: 76GiB
    vision: true
    api:
      # Qwen's template takes low, medium and xhigh, and refuses anything else.
      effort:
        # By default it takes xhigh, which can mean 15 minutes for one answer.
        default: medium
        map: {minimal: low, high: xhigh, max: xhigh}
      # Flare refuses strict tools.
      drop_strict: true
