"""Real vLLM and Ollama under sparkctl, on a CPU. `python -m tests.engines` runs them."""
