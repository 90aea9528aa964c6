"""Ollama's variables."""

from sparkctl.engines.projects import OLLAMA

OTHERS = OLLAMA.each("OLLAMA_HOST OLLAMA_GPU_OVERHEAD OLLAMA_MODELS OLLAMA_NOPRUNE", "envconfig/config.go")
