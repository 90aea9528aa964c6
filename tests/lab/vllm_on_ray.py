"""`vllm serve` on the real Ray: it takes a GPU on each node as vLLM does, and runs the stand-in engine there.

It does not wait for nodes that have yet to join, so it fails if it is started too early.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import ray

STAND_IN = "/usr/local/bin/vllm"


@ray.remote(num_gpus=1, num_cpus=0)
class Worker:
    def serve(self, argv, copied):
        return subprocess.run(argv, env=os.environ | copied).returncode


def copied_to_workers():
    file = Path(os.environ["VLLM_CONFIG_ROOT"], "ray_non_carry_over_env_vars.json")
    apart = json.loads(file.read_text())
    return {k: v for k, v in os.environ.items() if k.startswith(("VLLM_", "NCCL_")) and k not in apart}


def main(words):
    assert words[words.index("--distributed-executor-backend") + 1] == "ray"
    size, head = int(words[words.index("--tensor-parallel-size") + 1]), os.environ["VLLM_HOST_IP"]
    ray.init()
    nodes = sorted(node["NodeManagerAddress"] for node in ray.nodes() if node["Resources"].get("GPU"))
    print(f"Ray has GPUs on {' and '.join(nodes)}", flush=True)
    assert len(nodes) == size
    argv = [
        STAND_IN,
        *words,
        "--distributed-executor-backend=mp",
        f"--nnodes={size}",
        f"--master-addr={head}",
    ]
    workers = [Worker.options(resources={f"node:{node}": 0.001}).remote() for node in nodes if node != head]
    for rank, worker in enumerate(workers, 1):
        worker.serve.remote([*argv, "--headless", f"--node-rank={rank}"], copied_to_workers())
    return subprocess.run(argv).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
