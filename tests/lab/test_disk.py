"""`disk` with the real Docker, and a user who is not root."""

import pytest

from tests.support.profiles import IMAGES, small
from tests.support.weights import checkpoint, write

pytestmark = pytest.mark.second_hub

MIB = 2**20
# Two images on a base that is no image itself any more, as two pulls with the same CUDA layers are.
MAKE_IMAGES = f"""set -e
mkdir -p img && cd img
for name in base one two; do head -c {4 * MIB} /dev/urandom > $name; done
tar c base | docker import - common:1
for name in one two; do printf 'FROM common:1\\nCOPY %s /\\n' $name | docker build -q -t $name:1 -f - .; done
for name in one two; do docker save $name:1 > $name.tar; done
docker rmi one:1 two:1 common:1
for name in one two; do docker load < $name.tar; done
docker tag two:1 two:latest
docker create --name theirs one:1 /one
"""


def test_layers_count_once_and_nothing_goes_that_a_container_or_a_release_has(lab, owner):
    node, image = lab["spark-a"], IMAGES["vllm"]
    lab.ssh(node.name, MAKE_IMAGES)
    owner.profile("p", llm=small("vllm", in_docker=True))
    owner.run("up", "p")
    node.inject("retag", image=image)
    owner.run("down")
    # Someone's container has the weights under another path, root has downloaded others, and has compiled kernels.
    for name in ("mounted", "roots"):
        write(node.home / f"models/{name}", checkpoint())
    caches = node.home_path / ".local/state/sparkctl-node/caches"
    node.run(["mkdir", "-p", caches / "0123/key"])
    node.root(["sh", "-c", 'mkdir "$0/triton" && echo kernel > "$0/triton/cubin"', caches / "0123/key"])
    node.root(["chown", "-R", f"{node.user}:", node.home_path / "models/mounted"])
    options = f"-d --name webui --network none -v ~/models:/m --entrypoint sh {IMAGES['sglang']}"
    lab.ssh(node.name, f"docker run {options} -c 'sleep 600' /m/mounted")

    def items():
        return {item["name"]: item for item in owner.json("disk", "--node", node.name)["items"]}

    found = items()
    print(owner.run("disk", "--node", node.name).stdout)
    assert sorted(found[name]["bytes"] for name in ("one:1", "two:1")) == [4 * MIB, 8 * MIB]
    assert found["one:1"]["needed_by"] == ["stopped container theirs"]
    assert found["~/models/mounted"]["needed_by"] == ["container webui"]
    (kept,) = (item for name, item in found.items() if name.startswith("sparkctl-kept:"))
    assert kept["needed_by"] == ["release 1 (p)"]
    assert "container theirs" in owner.run("disk", "prune", "-y", "one:1", exit=3).stderr
    assert "sudo chown -R" in owner.run("disk", "prune", "-y", "~/models/roots", exit=3).stderr

    assert owner.json("disk", "prune", "-y", "two:latest")["bytes"] == 4 * MIB
    assert "kernels@0123" in {item["name"] for item in owner.json("disk", "prune", "-y")["items"]}

    after = items()
    assert {name for name in found if name not in after} == {"two:1", "kernels@0123", "llm"}
    assert after["one:1"]["bytes"] == 8 * MIB and owner.json("back")["state"] == "ready"
