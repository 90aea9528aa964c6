"""Preflight's trials against the real Docker, the real llama.cpp and a real packet filter."""

from tests.lab.node import LIBRARIES, LLAMA_FOLDER
from tests.support.profiles import IMAGES, small

NO_SHELL = f'FROM {IMAGES["vllm"]}\nRUN ["/usr/bin/busybox", "rm", "/usr/bin/sh"]\n'


def test_a_container_a_build_and_the_way_between_nodes_are_tried(owner):
    a, b = owner.sparks

    def finding(check, exit=0, node=a, **workload):
        owner.profile("it", llm=workload)
        found = owner.findings("it", check=check, exit=exit)[node.name]
        return f"{found['level']}: {found['message']}; {found['remedy']}"

    def leftovers():
        return [a.run(["docker", *words]).stdout for words in (["ps", "-aq"], ["volume", "ls", "-q"])]

    one = small("vllm", in_docker=True, nodes=1)
    assert finding("container", **one, docker={"mounts": ["kernels:/kernels"]}).startswith("ok")
    assert "correct `docker.user`" in finding("container", 3, **one, docker={"user": "nobody-here"})
    a.run(["chmod", "600", f"{a.home_path}/models/small/config.json"])
    assert "config.json; run `chmod" in finding("container", 3, **one, docker={"user": "4242"})
    a.run(["docker", "build", "--network", "host", "--tag", "bare", "-"], NO_SHELL)
    assert finding("container", **one | {"build": {"image": "bare"}}).startswith("unknown: bare could not")
    assert leftovers() == ["", ""]

    mounted = {"mounts": [LLAMA_FOLDER, LIBRARIES], "entrypoint": f"{LLAMA_FOLDER}/llama-server"}
    for where in ({"build": {"binary": mounted["entrypoint"]}}, {"in_docker": True, "docker": mounted}):
        typo = small("llama.cpp", nodes=1, args=["--ctx-sise", 512], **where)
        text = finding("flags", **typo)
        assert text.startswith("warn") and text.endswith("did you mean --ctx-size?"), text

    pair = small("vllm", nodes=2)
    for target, words in (("DROP", "gets no answer"), ("REJECT", "is rejected")):
        b.root(["sh", "-c", "mkdir -p /etc/ufw && echo ENABLED=yes >/etc/ufw/ufw.conf"])
        b.root(["iptables", "-I", "INPUT", "-i", "enp1s0f0np0", "-p", "tcp", "--syn", "-j", target])
        text = finding("tcp", 3, b, **pair)
        assert words in text and "sudo ufw allow in on enp1s0f0np0" in text
        b.root(["iptables", "-D", "INPUT", "1"])
    assert finding("tcp", 0, b, **pair).startswith("ok: the node takes connections from spark-a, through ufw")
