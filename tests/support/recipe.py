"""An invented recipe with a mod, for Ray on two nodes."""

from tests.support.profiles import IMAGES

RECIPE = f"""\
recipe_version: "1"
model: org/small
container: {IMAGES["vllm"]}
mods: [mods/template]
defaults: {{port: 8100, tensor_parallel: 2, share: 0.50}}
env: {{NCCL_IB_GID_INDEX: 3}}
command: |
  vllm serve org/small --port {{port}} -tp {{tensor_parallel}} \\
    --gpu-memory-utilization {{share}} --distributed-executor-backend ray
"""


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return file
