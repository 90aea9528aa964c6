"""`fabric` against Debian's real netplan, networkd and NetworkManager, on nodes whose rails have no address."""

import contextlib
import json
import shutil
from ipaddress import IPv4Interface

import pytest

from sparkctl.fabric import as_root
from sparkctl.fabric.netplan import FILE
from tests.lab import network, system
from tests.lab.cluster import Lab
from tests.lab.new_sparks import MANAGEMENT_FILE, NewSparks
from tests.lab.node import LLAMA_FOLDER
from tests.lab.pieces import llama, model
from tests.lab.terminal import converse
from tests.lab.test_real_engine import capital_of_france, programs, received_on_rail
from tests.support.owner import SPARKCTL, Owner
from tests.support.waiting import wait_until

RAIL, TWIN = "enp1s0f0np0", "enP2p1s0f0np0"
RENDERERS = ["networkd", "NetworkManager"]
# No two rails share a subnet, and with `link-local: []` networkd leaves them no IPv6 address. All but the first
# are inside the management network, so only that one can stay.
KEPT = f"# Theirs.\r\nnetwork:\r\n  ethernets:\r\n    {RAIL}: {{addresses: [192.168.100.1/24], link-local: []}}\r\n"
BY_A_PATTERN = "    twin:\r\n      match: {name: enP2p1s0f0*}\r\n      addresses: [10.77.0.109/30]\r\n"
ONLY_THE_TWIN = f"network: {{ethernets: {{{TWIN}: {{addresses: [10.77.0.105/30]}}}}}}\n"


@pytest.fixture
def unboxed(lab_supplies):
    with contextlib.ExitStack() as cleanup:

        def start(nodes=2, topology="pair", renderer="networkd", sudo="full"):
            lab = cleanup.enter_context(Lab(lab_supplies, new=NewSparks(nodes, topology, renderer))).grow(
                nodes
            )
            for node in lab.sparks:
                node.sudo(sudo)
            owner = Owner(lab, nodes)
            cleanup.callback(owner.leave)
            return owner

        yield start


def attend(owner, *words, answers=(), exit=0):
    return converse([*SPARKCTL, "--home", owner.home, *words], answers, owner.env, exit)


def rails(node):
    """Each rail's MTU and IPv4 addresses, as the node's kernel has them."""
    links = json.loads(node.root(["ip", "-j", "addr"]).stdout)
    return {
        link["ifname"]: (
            link["mtu"],
            [f"{a['local']}/{a['prefixlen']}" for a in link["addr_info"] if a["family"] == "inet"],
        )
        for link in links
        if "np" in link["ifname"]
    }


def files(node):
    return {
        file.name: (file.read_bytes(), file.stat().st_mode) for file in node.path("/etc/netplan").iterdir()
    }


def everything(owner):
    return {node.name: (files(node), rails(node)) for node in owner.sparks}


def is_armed(node):
    return bool(list(node.path("/etc/systemd/system").rglob(as_root.UNIT.name)))


def stage(node):
    status = node.path(f"/{as_root.STATUS}")
    return status.exists() and (json.loads(status.read_text())["pending"] or {}).get("stage")


def reboot(node):
    node.inject("reboot")
    node.wait_for_its_address()


@pytest.mark.second_hub
def test_from_unaddressed_nodes_to_a_real_model_on_two(unboxed):
    owner = unboxed(renderer="NetworkManager", sudo="password")
    head, worker = owner.sparks
    (owner.home / "cluster.yaml").unlink()
    for node in owner.sparks:
        for folder in ("models", "cores", ".cache"):
            shutil.rmtree(node.home / folder)
    # Only the first node has the engine and the model.
    head.run(["mkdir", "-p", "models", "llama.cpp/build/bin"])
    head.run(["cp", *(f"{LLAMA_FOLDER}/{program}" for program in llama.PROGRAMS), "llama.cpp/build/bin"])
    head.run(["cp", f"{LLAMA_FOLDER}/{model.FILE_NAME}", "models"])
    password = [("sudo password", head.password)]

    shown = attend(owner, "init", "-F", owner.cluster.ssh_config, head.name, worker.name)
    assert "spark-a [0]───────[0] spark-b" in shown and "fabric apply` to give the rails addresses" in shown
    assert "fabric apply`" in attend(owner, "setup", answers=password)
    shown = attend(owner, "fabric", "apply", answers=password)
    assert shown.index("10.20.0.2/24") < shown.index("sudo password")
    on_two_cpus = ["nodes=2", "env.CUDA_VISIBLE_DEVICES=''", "args=[-c, 512, -t, 1]", "workers.args=[-t, 1]"]
    up = owner.json("up", "my-llama", "--sync", *(f"--set=workloads.llm.{one}" for one in on_two_cpus))

    assert up["state"] == "ready" and programs(owner) == [["llama-server"], ["ggml-rpc-server"]]
    assert "Paris" in capital_of_france(up) and received_on_rail(worker) > 30 * 2**20
    assert "llm is using the rails" in owner.run("fabric", "undo", exit=3).stderr


@pytest.mark.parametrize("renderer", RENDERERS)
def test_a_pair_is_addressed_stays_so_after_a_reboot_and_is_undone(unboxed, renderer):
    owner = unboxed(renderer=renderer)
    first, second = owner.sparks
    second.root(["ip", "route", "add", "10.20.0.0/23", "via", network.MANAGEMENT.address("hub")])
    before = everything(owner)

    plan = owner.json("fabric", "plan")
    assert plan["topology"] == "pair" and everything(owner) == before
    assert owner.json("fabric", "apply", "--yes")["changed"]

    addressed = {RAIL: (9000, ["10.20.2.2/24"]), TWIN: (9000, ["10.20.3.2/24"])}
    assert rails(second) == addressed and not any(map(is_armed, owner.sparks))
    assert files(first) == before[first.name][0] | {
        FILE.rpartition("/")[2]: (plan["nodes"][0]["netplan"].encode(), 0o100600)
    }
    assert f"renderer: {renderer}" in plan["nodes"][0]["netplan"]
    reboot(second)
    wait_until(lambda: rails(second) == addressed, "the addresses to come back")
    assert owner.json("fabric")["works"]
    assert not owner.json("fabric", "apply", "--yes")["changed"]

    owner.run("fabric", "undo", "--yes")

    assert everything(owner) == before and not any(map(is_armed, owner.sparks))
    assert not owner.json("fabric", "undo", "--yes")["changed"]


@pytest.mark.parametrize("renderer", RENDERERS)
def test_three_get_a_subnet_for_each_cable_and_rail_even_with_no_ipv6_address(unboxed, renderer):
    owner = unboxed(3, "mesh", renderer)
    for interface in rails(owner["spark-b"]):
        owner["spark-b"].root(["ip", "-6", "addr", "flush", "dev", interface])
    owner["spark-c"].machine.pull_cables(owner["spark-c"].machine.networks[1:3])

    assert "Plug a cable into port 0 of spark-c and port 1 of spark-a" in owner.run("fabric", exit=1).stdout
    owner.run("fabric", "apply", "--yes", exit=3)
    owner["spark-c"].machine.pull_cables([])

    assert owner.json("fabric", "apply", "--yes")["topology"] == "mesh"

    subnets = [IPv4Interface(one).network for node in owner.sparks for _, [one] in rails(node).values()]
    assert len(subnets) == 12 and all(subnets.count(subnet) == 2 for subnet in subnets)
    assert {one["level"] for one in owner.findings(check="roce").values()} == {"ok"}


@pytest.mark.second_hub
def test_a_switch_that_drops_large_frames_is_reverted_and_a_fourth_node_joins_without_changing_three(unboxed):
    owner = unboxed(4, "switch")
    *three, fourth = owner.sparks
    owner.configure(nodes=[node.name for node in three])
    before = everything(owner)
    network.ip(
        [f"link set {cable.port('spark-c')} mtu 1500" for cable in owner["spark-c"].machine.networks[1:]]
    )

    failed = owner.run("fabric", "apply", "--yes", "--revert-after", "30s", exit=4).stderr

    assert "Only small packets" in failed and "--mtu 1500" in failed and everything(owner) == before
    owner.run("fabric", "apply", "--yes", "--mtu", "1500")
    addressed = everything(owner)
    assert owner.json("init", "--add", fourth.name)["next"].endswith("fabric apply")

    grown = owner.json("fabric", "apply", "--yes")

    assert grown["topology"] == "switch" and [bool(node["netplan"]) for node in grown["nodes"]] == [
        0,
        0,
        0,
        1,
    ]
    assert rails(fourth) == {RAIL: (1500, ["10.20.0.4/24"]), TWIN: (1500, ["10.20.1.4/24"])}
    owner.run("fabric", "undo", "--yes")
    assert everything(owner) == addressed


@pytest.mark.parametrize("renderer", RENDERERS)
def test_another_tools_files_are_moved_aside_and_come_back_byte_for_byte(unboxed, renderer):
    owner = unboxed(renderer=renderer, sudo="password")
    first, second = owner.sparks
    system.write(first.machine.disk, "/etc/netplan/99-other.yaml", KEPT + BY_A_PATTERN, 0o600)
    system.write(second.machine.disk, "/etc/netplan/40-cx7.yaml", ONLY_THE_TWIN, 0o640)
    management = second.path(MANAGEMENT_FILE).read_text()
    shared = management.replace(
        "  ethernets:\n", f"  ethernets:\n    {RAIL}:\n      addresses: [10.77.0.97/30]\n"
    )
    second.path(MANAGEMENT_FILE).write_text(shared)
    for node in owner.sparks:
        node.root(["netplan", "apply"])
        node.wait_for_its_address()
        wait_until(
            lambda node=node: all(own for _, own in rails(node).values()), "the other tool's addresses"
        )
    before, password = everything(owner), ("sudo password", first.password)

    system.write(
        second.machine.disk, "/etc/netplan/90-NM-bad.yaml", "network: {wifis: {w: {no-such: 1}}}\n", 0o600
    )
    assert "/etc/netplan/90-NM-bad.yaml:1" in attend(
        owner, "fabric", "apply", "-y", answers=[password], exit=3
    )
    second.path("/etc/netplan/90-NM-bad.yaml").unlink()
    assert everything(owner) == before
    shown = attend(owner, "fabric", "apply", answers=[password, (r"Go ahead\?", "y")])

    assert (
        shown.index("sudo password")
        < shown.index("40-cx7.yaml, which defines only")
        < shown.index("Go ahead")
    )
    assert files(first)["99-other.yaml"][0] == KEPT.encode()
    assert "40-cx7.yaml" not in files(second) and second.path(MANAGEMENT_FILE).read_text() == management
    assert rails(first)[RAIL] == (1500, ["192.168.100.1/24"]) and rails(second)[RAIL] == (
        1500,
        ["192.168.100.2/24"],
    )

    attend(owner, "fabric", "undo", answers=[password])

    wait_until(lambda: everything(owner) == before, lambda: f"{before}, not {everything(owner)}")


@pytest.mark.second_hub
@pytest.mark.parametrize("renderer", RENDERERS)
def test_with_the_controller_killed_one_node_goes_back_in_time_and_one_at_its_reboot(unboxed, renderer):
    owner = unboxed(renderer=renderer)
    first, second = owner.sparks
    before = everything(owner)
    # No full-size ping passes, so the controller is still waiting when it is killed.
    network.ip([f"link set {cable.port(first.name)} mtu 1500" for cable in first.machine.networks[1:]])

    def killed_half_way(revert_after):
        applying = owner.start("fabric", "apply", "--yes", "--revert-after", revert_after)
        wait_until(
            lambda: all(stage(node) == "applied" and rails(node)[RAIL][1] for node in owner.sparks),
            "the change",
        )
        applying.kill()
        assert applying.wait() < 0 and all(node.path(FILE).exists() for node in owner.sparks)

    killed_half_way("45s")
    wait_until(lambda: not any(map(is_armed, owner.sparks)), "the timers", 120)
    assert everything(owner) == before

    killed_half_way("1h")
    assert "never confirmed" in owner.run("fabric", "apply", "--yes", exit=3).stderr
    reboot(second)

    wait_until(lambda: not is_armed(second), "the revert at boot")
    assert (files(second), rails(second)) == before[second.name] and is_armed(first)
    owner.run("fabric", "undo", "--yes")
    assert everything(owner) == before
