"""Ollama's variables."""

from sparkctl.engines.names.project import Project

OTHERS = Project("ollama/ollama", "0.24.0").each(
    "OLLAMA_HOST OLLAMA_GPU_OVERHEAD OLLAMA_MODELS OLLAMA_NOPRUNE", "envconfig/config.go"
)
