"""What `fabric` reads and does on a node, in a folder that stands for its root."""

import json
import runpy
from types import SimpleNamespace

import pytest

from sparkctl.fabric import as_root, change, probe
from sparkctl.fabric.netplan import FILE

SHARED = "/etc/netplan/50-shared.yaml"
OLD, CUT, OURS = "management and a rail\r\n", "management\r\n", "a rail\n"
# Like netplan, it rejects a bond of an interface that no file defines.
NETPLAN = """[ "$1" = generate ] && grep -rq bond "$3" && ! grep -rq "^a rail" "$3" || exit 0
echo "bond0: interface is not defined" >&2; exit 1"""


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())


def tool(root, name, script):
    write(root / "usr/bin" / name, f"#!/bin/sh\n{script}\n")
    (root / "usr/bin" / name).chmod(0o755)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKCTL_HOST_ROOT", str(tmp_path))
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/usr/bin:/usr/bin:/bin")
    return tmp_path


@pytest.fixture
def node(root):
    """A node with change 1 applied, and not yet confirmed."""
    for folder in ("var/lib", "etc/systemd/system/multi-user.target.wants"):
        (root / folder).mkdir(parents=True)
    write(root / "proc/sys/kernel/random/boot_id", "first")
    write(root / SHARED[1:], OLD)
    tool(root, "systemctl", "")
    tool(root, "netplan", NETPLAN)
    node = SimpleNamespace(**runpy.run_path(as_root.__file__))
    one = {"number": 1, "after": {SHARED: CUT, FILE: OURS}, "entries": {}, "links": {}}
    assert node.begin(one, node.read_files(), 3600, "") is None

    def stop(seconds):
        raise InterruptedError

    with pytest.MonkeyPatch.context() as clock, pytest.raises(InterruptedError):
        clock.setattr("time.sleep", stop)
        node.watch()
    assert node.read_files() == one["after"]
    return node


def test_undo_takes_a_change_back_from_a_node_whether_or_not_it_confirmed_it(root, node):
    waiting = json.loads((root / as_root.STATUS).read_text())
    assert node.confirm(1) is None
    confirmed = json.loads((root / as_root.STATUS).read_text())
    networks = {"a": probe.Network(status=confirmed), "b": probe.Network(status=waiting)}
    assert change.last_change(networks) == (1, ["a", "b"])

    assert node.check_undo(1) is None and node.take_back(1, "") is None
    node.watch()

    assert node.read_files() == {SHARED: OLD}


def test_undo_does_not_bring_back_an_old_management_address(root, node):
    node.confirm(1)
    write(root / SHARED[1:], "another management address\n")
    assert "edited since" in node.check_undo(1) and "sudo mv" not in node.check_undo(1)
    (root / SHARED[1:]).unlink()
    assert "removed since" in node.check_undo(1)


def test_undo_does_not_leave_files_that_netplan_rejects(root, node):
    node.confirm(1)
    write(root / "etc/netplan/70-later.yaml", "a bond\n")
    assert "bond0: interface is not defined" in node.check_undo(1)


def test_a_revert_at_boot_keeps_a_copy_of_an_edit_made_meanwhile(root, node):
    write(root / SHARED[1:], "mine\n")
    write(root / "proc/sys/kernel/random/boot_id", "second")
    assert "run out" in node.confirm(1)

    node.watch()

    assert node.read_files() == {SHARED: OLD} and not node.UNIT.exists()
    assert (root / f"{SHARED[1:]}.edited-1").read_text() == "mine\n"


def network_with(root, links=(), pairs=(), connection=""):
    tool(root, "ip", f"""[ "$2" = addr ] && echo '{json.dumps(links)}' || echo []""")
    tool(root, "rdma", f"echo '{json.dumps(pairs)}'")
    tool(root, "nmcli", "")
    return probe.read_network(f"/{as_root.STATUS}", connection)


def test_programs_with_an_rdma_connection_are_named(root):
    """The keys are those of iproute2's rdma/res-qp.c, which leaves out a pid or a name that it does not have."""
    pairs = [
        {"type": "GSI", "state": "RTS", "comm": "ib_core"},
        {"type": "RC", "state": "RTS", "comm": "nvme_rdma"},
        {"type": "RC", "state": "INIT", "pid": 5, "comm": "waiting"},
        {"type": "UD", "state": "RTS", "pid": 6, "comm": "listening"},
        *[{"type": "RC", "state": "RTS", "pid": 7, "comm": "python3"}] * 2,
        {"type": "UC", "state": "RTS", "pid": 8},
    ]
    pairs = [{"ifname": "rocep1s0f0", "port": 1, "lqpn": at, **one} for at, one in enumerate(pairs, 1)]
    assert network_with(root, pairs=pairs).rdma_users == ("a program (pid 8)", "python3 (pid 7)")


def test_an_address_on_the_loopback_interface_is_kept_clear_of(root):
    addresses = [{"family": "inet", "local": one, "prefixlen": 32} for one in ("127.0.0.1", "10.20.0.9")]
    routes = network_with(root, [{"ifname": "lo", "addr_info": addresses}]).routes
    assert [route.network for route in routes if route.interface] == ["10.20.0.9/32"]


def test_the_owners_login_to_the_local_node_counts_as_the_way_in(root):
    link = {"ifname": "eth1", "addr_info": [{"family": "inet", "local": "10.1.0.1", "prefixlen": 24}]}
    found = network_with(root, [link], connection="10.20.0.7 50000 10.1.0.1 22")
    assert found.management == ("eth1",) and probe.Route("10.20.0.7", "") in found.routes
