"""The variables of the libraries that several engines are built on."""

from sparkctl.engines.projects import B12X, FLASHINFER, LIBNCCL, NCCL, Project

IN_NCCL = """NCCL_ALGO NCCL_CUMEM_ENABLE NCCL_DEBUG NCCL_IB_ADDR_RANGE NCCL_IB_DISABLE NCCL_IB_GID_INDEX NCCL_IB_HCA
    NCCL_IB_MERGE_NICS NCCL_IB_SUBNET_AWARE_ROUTING NCCL_IGNORE_CPU_AFFINITY NCCL_NET NCCL_NET_PLUGIN
    NCCL_P2P_DISABLE NCCL_RUNTIME_CONNECT NCCL_SHM_DISABLE NCCL_SOCKET_IFNAME"""
# In a compiled library a name ends with a zero byte, which tells it from a longer one.
COMPILED = "{}\0"

OTHERS = {
    **NCCL.each(IN_NCCL, LIBNCCL, COMPILED),
    **Project("torch", "2.13.0").each(
        "GLOO_SOCKET_IFNAME TP_SOCKET_IFNAME", "torch/lib/libtorch_cpu.so", COMPILED
    ),
    **FLASHINFER.each("MAX_JOBS FLASHINFER_NVCC_THREADS", "flashinfer/jit/cpp_ext.py"),
    **B12X.each("B12X_ROCE_HCA B12X_ROCE_GID_INDEX", "b12x/comm/roce/roce_oneshot.py"),
    **Project("huggingface_hub", "2.8.0").each(
        "HF_HOME HF_HUB_CACHE HF_HUB_OFFLINE", "huggingface_hub/constants.py"
    ),
}
