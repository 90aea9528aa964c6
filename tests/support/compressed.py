"""An invented checkpoint in the layout that vLLM's `nvfp4_csf` loader reads."""

import json

from tests.support.weights import checkpoint, is_large, write


def compressed_checkpoint(folder, root=None):
    """Gives the folder that is served, and the one that holds its weights."""
    files = checkpoint()
    stored = {f"{'tensors' if is_large(name) else 'metadata'}/{name}": data for name, data in files.items()}
    second = write(folder / "stored", stored)
    scheme = {"quant_method": "nvfp4_csf", "checkpoint_root": root or str(second)}
    served = {name: data for name, data in files.items() if not is_large(name)}
    served["config.json"] = json.dumps({"quantization_config": scheme}).encode()
    return write(folder / "served", served), second
