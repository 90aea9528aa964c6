"""The parts of `init`, `setup` and `daemon install` that need no node."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import sparkctl.setup
from sparkctl.config import document
from sparkctl.config.cluster import Node
from sparkctl.config.files import load_cluster
from sparkctl.daemon.service import Service
from sparkctl.daemon.survival import survival_warning
from sparkctl.errors import Refused
from sparkctl.home import Home, shipped
from sparkctl.node import memory
from sparkctl.remote import authorized_keys
from sparkctl.remote.fleet import Fleet
from sparkctl.remote.ssh import Access
from sparkctl.setup import as_root
from sparkctl.setup.first_files import MORE_SETTINGS
from sparkctl.setup.growth import add_nodes
from sparkctl.setup.hosts import names_for
from sparkctl.setup.starter_profiles import scalar
from sparkctl.setup.unit import unit_text

NOT_NUMBERS = ("", "0", "-1", "01000", "1e6", "9" * 30, "999999999", "2200 1", "2200\n1", "$(id)", "२२००")


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("hosts", "hostnames", "names"),
    [
        (["ops@spark-1a2b.local", "ssh://two:2222"], ["x", "y"], ["spark-1a2b", "two"]),
        (["192.0.2.1", "local"], ["gx10-aa", "gx10-bb.lan"], ["gx10-aa", "gx10-bb"]),
        (["192.0.2.1", "192.0.2.2"], ["spark", "spark"], ["192.0.2.1", "192.0.2.2"]),
        (["ssh://gate:2201", "ssh://gate:2202"], ["a", "b"], ["spark-1", "spark-2"]),
    ],
)
def test_nodes_get_short_names_that_differ(hosts, hostnames, names):
    assert names_for(hosts, hostnames) == names


@pytest.mark.parametrize(
    "text", ["~/a b #c", "a: b", "null", "~", "@x", "repo:tag", 'é"\\', "ssh://u@h:22", "- x"]
)
def test_what_a_node_says_stays_text_in_yaml(text, tmp_path):
    (tmp_path / "file.yaml").write_text(f"key: {scalar(text)}\n")
    assert document.read(tmp_path / "file.yaml")["key"] == text


@pytest.mark.parametrize(
    "words",
    [
        *([action, number] for action in ("min-free", "clock-cap") for number in NOT_NUMBERS),
        *([], ["sh"], ["compact", "1"], ["min-free"], ["kernel-log", "--file=x"], ["1:compact"]),
    ],
    ids=ascii,
)
def test_the_helper_refuses_all_but_its_own_actions(words, tmp_path):
    # A copy that cannot reach this machine's kernel, whatever it lets through.
    text = Path(sparkctl.setup.__file__).with_name("sparkctl-helper").read_text()
    text = text.replace("/proc/sys/vm", str(tmp_path)).replace("    exec ", "    echo ")
    assert subprocess.run(["sh", "-c", text, "helper", *words], capture_output=True).returncode == 64


def test_the_rule_names_the_helper_that_the_agent_calls_and_an_odd_user_by_number():
    assert as_root.rule_text("ops", 1001).splitlines()[1] == f"ops ALL=(root) NOPASSWD: {memory.HELPER}"
    assert as_root.rule_text("ALL", 1001).splitlines()[1].startswith("#1001 ALL=")


def test_a_key_is_added_and_withdrawn_without_touching_the_others(own_home):
    file = own_home / ".ssh/authorized_keys"
    file.parent.mkdir()
    file.write_bytes(b"# \xff\nssh-ed25519 MINE me")

    authorized_keys.authorize("restrict ssh-ed25519 OURS sparkctl")
    assert authorized_keys.is_authorized("OURS") and not authorized_keys.is_authorized("OUR")
    authorized_keys.withdraw("OURS")

    assert file.read_bytes() == b"# \xff\nssh-ed25519 MINE me\n"


def test_a_unit_takes_paths_as_text(own_home):
    text = unit_text(Service(Home.find('/srv/my "100%" $HOME'), system=True))
    assert '--home "/srv/my \\"100%%\\" $$HOME" daemon run\n' in text
    assert 'ReadWritePaths=/tmp "/srv/my \\"100%%\\" $HOME/state"\n' in text
    with pytest.raises(Refused, match="control characters"):
        unit_text(Service(Home.find("/srv/a\nExecStartPre=b"), system=False))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_shipped_units_verify():
    units = sorted(shipped("systemd").glob("*.service"))
    done = subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", *units], capture_output=True)
    assert len(units) == 2 and (done.returncode, done.stderr) == (0, b"")


def test_the_daemon_survives_only_in_an_enabled_unit_with_linger(own_home, monkeypatch):
    home = Home.find(str(own_home / "home"))
    service, fleet = Service(home, system=False), Fleet(Access(home.daemon_key))
    monkeypatch.setenv("SPARKCTL_HOST_ROOT", str(own_home))
    monkeypatch.setenv("LOGNAME", "ops")

    def create(file, text=""):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    create(service.file, unit_text(service))
    assert "does not run as a service" in survival_warning(home, fleet)
    monkeypatch.setenv("SPARKCTL_UNIT", service.name)
    assert "is not enabled" in survival_warning(home, fleet)
    create(service.file.parent / "default.target.wants" / service.name)
    assert "enable-linger" in survival_warning(home, fleet)
    create(own_home / "var/lib/systemd/linger/ops")
    assert survival_warning(home, fleet) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("nodes: [a, b]  # two\n", "nodes: [a, b, {name: c, ssh: ops@c}]  # two\n"),
        ("nodes: [\n  a,  # head\n]", "nodes: [\n  a, {name: c, ssh: ops@c},  # head\n]\n"),
        (
            "nodes:\n- a  # head\n# guard: watch",
            "nodes:\n- a  # head\n- name: c\n  ssh: ops@c\n# guard: watch\n",
        ),
        (
            "nodes:\r\n  -   name: a-1\r\n      # hcas: []\r\n\r\nmetrics: {}\r\n",
            "nodes:\r\n  -   name: a-1\r\n      # hcas: []\r\n  - name: c\r\n    ssh: ops@c\r\n\r\nmetrics: {}\r\n",
        ),
    ],
)
def test_a_node_is_added_however_the_list_is_written(before, after, tmp_path):
    home = Home.find(str(tmp_path))
    home.cluster_file.write_bytes(before.encode())

    add_nodes(home, [Node(name="c", ssh="ops@c")])

    assert home.cluster_file.read_bytes() == after.encode()


def test_the_settings_that_init_shows_as_comments_load_once_they_are_uncommented(tmp_path):
    home, shown = Home.find(str(tmp_path)), re.findall(r"(?m)^# (\w+:.*\n(?:#  .*\n)*)", MORE_SETTINGS)
    home.cluster_file.write_text("nodes: [a]\n" + "".join(shown).replace("\n# ", "\n"))

    cluster = load_cluster(home)

    assert cluster.gateway.aliases and cluster.notify and cluster.guard
