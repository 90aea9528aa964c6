"""ComfyUI listens on its node's loopback, so it is asked from there."""

import json
import shlex

CLIENT = "import sys,urllib.request as u; print(u.urlopen(sys.argv[1], sys.argv[2].encode()).read().decode())"


def render(owner, node="spark-a", **inputs):
    workload = next(one for one in owner.status()["workloads"] if one["name"] in ("comfy", "ltx"))
    url = workload["endpoints"][[rank["node"] for rank in workload["ranks"]].index(node)]
    prompt = json.dumps({"prompt": {"1": {"class_type": "SimulatedRender", "inputs": inputs}}})
    owner.shell(node, shlex.join(["python3", "-c", CLIENT, f"{url}/prompt", prompt]))
