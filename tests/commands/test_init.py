"""`init`, and the first files that it writes."""

import shutil
import socket


def init(owner, *hosts, exit=0):
    hosts = hosts or [spark.name for spark in owner.sparks]
    return owner.json("init", "-F", owner.home / "ssh_config", *hosts, exit=exit)


def unboxed(owner):
    (owner.home / "cluster.yaml").unlink()
    return owner


def test_it_overwrites_nothing(owner):
    unboxed(owner).profile("hello", "description: mine\n")
    assert str(owner.home / "profiles/hello.yaml") in init(owner)["kept"]
    files = {file: file.read_text() for file in owner.home.rglob("*.yaml")}

    assert init(owner)["written"] == []
    assert "overwrites nothing" in init(owner, "spark-b", exit=3)["error"]

    assert {file: file.read_text() for file in owner.home.rglob("*.yaml")} == files
    assert files[owner.home / "profiles/hello.yaml"] == "description: mine\n"


def test_it_says_what_is_wrong_with_a_node_and_still_writes_files_that_pass_the_check(owner):
    for fault in ("no-docker", "no-sudo", "gpu-busy"):
        owner["spark-a"].inject(fault)
    owner["spark-b"].inject("nvml-mismatch")
    owner["spark-b"].inject("mtu", hca="rocep1s0f0")
    owner["spark-b"].inject("no-address", hca="roceP2p1s0f0")
    for folder in ("models", "cores", ".cache"):
        shutil.rmtree(owner["spark-a"].home / folder)

    shown = unboxed(owner).run("init", "-F", owner.home / "ssh_config", "spark-a", "spark-b").stdout

    for words in (
        "Docker daemon",
        "wants a password",
        "holds 40.0 GiB",
        "version mismatch",
        "no answer from spark-b",
        "roceP2p1s0f0 has a cable, but no IPv4 address",
        "setup` to prepare spark-a\n",
        "fabric apply` to give the rails addresses",
    ):
        assert words in shown
    assert sorted(file.name for file in owner.home.glob("profiles/*")) == ["hello.yaml", "my-vllm.example"]
    owner.run("profiles", "check")


def test_a_ring_is_written_in_the_order_of_its_cables(sparks):
    found = init(unboxed(sparks(4, topology="ring")), "spark-a", "spark-c", "spark-b", "spark-d")

    assert found["topology"] == "ring"
    assert [node["name"] for node in found["nodes"]] == ["spark-a", "spark-b", "spark-c", "spark-d"]


def test_local_is_this_machine_and_no_machine_is_listed_twice(owner):
    unboxed(owner).env = owner["spark-a"].env
    assert "are the same machine" in init(owner, "local", "spark-a", exit=2)["error"]
    assert "is not a host" in init(owner, "two words", exit=2)["error"]

    found = init(owner, "local", "spark-b")

    assert [(node["name"], node["ssh"]) for node in found["nodes"]] == [
        (socket.gethostname().partition(".")[0], "local"),
        ("spark-b", "spark-b"),
    ]


def test_add_grows_the_file_and_keeps_all_that_it_said(sparks):
    owner = unboxed(sparks(3))
    file = owner.home / "cluster.yaml"
    init(owner, "spark-a", "spark-b")
    before = file.read_text()

    grown = owner.json("init", "--add", "spark-b", "spark-c")

    assert (grown["added"], grown["topology"]) == (["spark-c"], "switch")
    assert file.read_text().replace("  - name: spark-c\n    ssh: spark-c\n", "") == before != file.read_text()
