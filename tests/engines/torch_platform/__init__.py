"""A vLLM platform plugin with which the makers' CUDA wheel runs on a CPU. It is copied into vLLM's venv."""


def register():
    return "torch_platform.platform.TorchPlatform"
