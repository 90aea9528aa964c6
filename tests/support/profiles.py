"""Small workloads that every simulated Spark and lab node can run."""

MODELS = {"llama.cpp": "~/models/small.gguf"}
IMAGES = {
    "flare": "pilcothink/flare_spark:pre-0.2",
    "vllm": "ghcr.io/jmni-labs/qwen38-spark-vllm:kk1007-csf",
    "sglang": "lmsysorg/sglang:latest",
    "llama.cpp": "ghcr.io/ggml-org/llama.cpp:server-cuda",
}


def small(engine, in_docker=False, **settings):
    build = {"build": {"image": IMAGES[engine]}} if in_docker else {}
    return {"engine": engine, "model": MODELS.get(engine, "~/models/small"), **build, **settings}
