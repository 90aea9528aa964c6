"""What the real engines need in order to run on a simulated Spark, which is an ordinary CPU."""

from tests.engines.pieces import gpt2, ollama, vllm

# A start of vLLM on two nodes takes about a minute of an idle machine, and several of a busy one.
PATIENCE = 900
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}

VLLM = vllm.PIECE.path / "bin/vllm"
GPT2 = gpt2.PIECE.path
# Unless the KV cache is pinned, the fraction that is meant for a Spark applies to this machine's memory.
VLLM_ARGS = ["--enforce-eager", "--dtype", "float32", "--max-num-seqs", "8"]
KV_BYTES = 128 * 2**20
VLLM_ENV = {
    "GLOO_SOCKET_IFNAME": "lo",  # a simulated Spark's interfaces exist only in its files
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}

OLLAMA = ollama.PIECE.path / "bin/ollama"
OLLAMA_ENV = {"OLLAMA_NO_CLOUD": "1"}
