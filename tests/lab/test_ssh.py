"""If `ssh HOST` works without a prompt, sparkctl works. If it does not, sparkctl says why in a line."""

import pytest

from sparkctl.remote.ssh import LOGIN_DEADLINE
from tests.lab import keys, network, system
from tests.lab.commands import run
from tests.lab.terminal import converse
from tests.support.owner import SPARKCTL


def configure_sshd(node, text):
    system.write(node.machine.disk, "/etc/ssh/sshd_config.d/test.conf", text)
    node.root(["systemctl", "restart", "ssh"])


def test_init_setup_and_up_work_through_everything_that_people_put_in_their_configuration(lab, owner):
    a, b, c, d = lab.grow(4).sparks
    folder = lab.folder / "Application Support"
    folder.mkdir()
    behind_a = network.RAILS[0].address(b.name)

    # spark-a: another port, known only by its entry for port 22, and a login that chatters.
    configure_sshd(a, "Port 2222\nBanner /etc/issue\n")
    a.run(["tee", ".bashrc"], "echo Welcome; echo 'python3 is great' >&2; printf 'no newline'\n")
    # spark-b: behind spark-a, with tcsh, and a key that has a passphrase and is in an agent of its own.
    b.root(["chsh", "--shell", "/usr/bin/tcsh", b.user])
    b.run(["tee", ".tcshrc"], "echo Welcome to tcsh\n")
    b.run(["tee", ".ssh/authorized_keys"], system.generate_key(folder / "locked"))
    keys.start_agent(lab.folder / "agent", folder / "locked")
    run(["ssh-keygen", "-p", "-a", "1", "-N", "a passphrase", "-f", folder / "locked"])
    (folder / "locked.pub").unlink()
    # spark-c: certificates in both directions, with RSA.
    authority = system.generate_key(folder / "authority")
    run(["ssh-keygen", "-q", "-t", "rsa", "-b", "2048", "-N", "", "-f", folder / "rsa"])
    run(["ssh-keygen", "-s", folder / "authority", "-I", "owner", "-n", c.user, folder / "rsa.pub"])
    host_key = c.path("/etc/ssh/ssh_host_ed25519_key.pub")
    run(["ssh-keygen", "-s", folder / "authority", "-I", "c", "-h", "-n", c.address, host_key])
    configure_sshd(c, "HostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub\n")
    c.run(["tee", ".ssh/authorized_keys"], f"cert-authority {authority}\n")
    # spark-d: through a command that needs a shell, under an alias, and new to this machine.
    lab.known_hosts.write_text(f"{a.address} {a.host_key}\n{behind_a} {b.host_key}\n")
    run(["ssh-keygen", "-H", "-f", lab.known_hosts])
    with lab.known_hosts.open("a") as known:
        known.write(f"a broken line\n@cert-authority {c.address} {authority}")
    (folder / "sync.conf").write_text(f"""
        ### CreatedBy: another tool
        Host spark-a   # the head
            HostName {a.address}  # wired
            Port 2222
            IdentityFile ~/.ssh/long-gone
            IdentityFile {lab.key}
            RequestTTY force
        Host spark-b
            HostName {behind_a}
            User {b.user}
            ProxyJump spark-a
            IdentityAgent {lab.folder}/agent
            IdentityFile "{folder}/locked"
        Match originalhost spark-c exec "test %n = spark-c"
            HostName {c.address}
            IdentityFile "{folder}/rsa"
        Host spark-d
            ProxyCommand ssh -F {lab.ssh_config} -W %h:%p $(echo spark-a) 2>/dev/null
            HostKeyAlias fourth
            StrictHostKeyChecking accept-new
            IdentityFile {lab.key}
    """)
    lab.ssh_config.write_text(f"""
        IgnoreUnknown UseKeychain
        Include "{folder}/*.conf" {lab.folder}/nothing/*
        Host *
            User {a.user}
            UseKeychain yes
            IdentitiesOnly yes
            HashKnownHosts yes
            UserKnownHostsFile {lab.known_hosts} {lab.folder}/missing
    """)
    names = [node.name for node in lab.sparks]
    (owner.home / "cluster.yaml").unlink()

    found = owner.json("init", "-F", lab.ssh_config, *names)

    assert [(node["user"], node["needs_agent"]) for node in found["nodes"]] == [
        (node.user, node is b) for node in lab.sparks
    ]
    assert "fourth" not in lab.known_hosts.read_text()
    for name in names:
        lab.ssh(name, "true", "-o", "StrictHostKeyChecking=yes", "-T")
    shown = converse([*SPARKCTL, "--home", owner.home, "setup"], [("sudo password", d.password)], owner.env)
    assert "Every node is prepared" in shown and "warning" not in shown
    (lab.folder / "agent").unlink()
    owner.run("up", "qwen-tp2")
    assert "simulated" in owner.chat()
    assert str(b.home_path) in b.record("start")[0]["argv"][0]
    assert [node["state"] for node in owner.status()["nodes"]] == ["up"] * 4


@pytest.mark.second_hub
def test_each_way_of_failing_has_its_own_line(lab, owner):
    a, b, c, d = lab.grow(4).sparks
    a.inject("freeze")
    b.root(["rm", "/usr/bin/python3", "/usr/local/bin/python3"])
    c.root(["useradd", "--shell", "/usr/sbin/nologin", "--password", "*", "closed"])
    c.root(
        ["install", "-D", "-m644", f"{c.home_path}/.ssh/authorized_keys", "/home/closed/.ssh/authorized_keys"]
    )
    lab.known_hosts.write_text(lab.known_hosts.read_text().replace(d.host_key, a.host_key))
    with lab.ssh_config.open("a") as config:
        config.write(
            f"Host behind\n ProxyJump spark-d\nHost new\n HostName {c.address}\n UserKnownHostsFile none\n"
        )
    expected = {
        "spark-a": f"it looks frozen (waited {LOGIN_DEADLINE:g}s)",
        "spark-b": "python3 is missing",
        "nobody@spark-c": "refused the login (1 key(s) offered); run `ssh-copy-id nobody@",
        "closed@spark-c": "This account is currently not available",
        "ssh://spark-c:2200": "Connection refused",
        "spark-d": f"the host key of {d.address} has changed",
        "behind": "its jump host: the host key",
        "new": "is not known",
        "no-such-spark.invalid": "does not resolve",
    }
    known = lab.known_hosts.read_text()

    said = owner.run("--home", lab.folder / "new", "init", "-F", lab.ssh_config, *expected, exit=3).stderr

    _, *lines = said.splitlines()
    for line, (host, reason) in zip(lines, expected.items(), strict=True):
        assert line.startswith(f"  {host}: ") and reason in line
    assert not (lab.folder / "new").exists() and lab.known_hosts.read_text() == known


def test_a_new_host_key_is_kept_only_after_a_yes_and_a_changed_one_is_not_even_offered(lab, owner):
    node = lab["spark-a"]
    init = [*SPARKCTL, "--home", lab.folder / "new", "init", "-F", lab.ssh_config, node.name]
    lab.known_hosts.write_text("")
    assert "StrictHostKeyChecking is on" in converse(init, [], owner.env, exit=3)
    lab.ssh_config.write_text(lab.ssh_config.read_text().replace("Checking yes", "Checking ask"))
    converse(init, [(r"\? ", "y"), (r"\? ", "SHA256:another")], owner.env, exit=3)
    assert not lab.known_hosts.read_text() and not node.record("login")

    lab.known_hosts.write_text(f"{node.address} {lab['spark-b'].host_key}\n")
    assert "has changed" in converse(init, [], owner.env, exit=3)
    assert not node.record("login")


def test_setup_needs_nothing_but_a_certificate_in_an_agent_and_names_the_jump_host_that_it_cannot_prepare(
    lab, owner
):
    gate, node = lab.sparks
    key, authority = lab.folder / "rsa", system.generate_key(lab.folder / "authority")
    run(["ssh-keygen", "-q", "-t", "rsa", "-b", "2048", "-N", "", "-f", key])
    run(["ssh-keygen", "-s", lab.folder / "authority", "-I", "owner", "-n", "spark,ops", f"{key}.pub"])
    keys.start_agent(lab.folder / "agent", key)
    owner.env["SSH_AUTH_SOCK"] = str(lab.folder / "agent")
    for spark in lab.sparks:
        spark.run(["tee", ".ssh/authorized_keys"], f"cert-authority {authority}\n")
    node.sudo("full")
    # Each host is known only by a key that is not the one it prefers.
    lab.known_hosts.write_text("")
    for spark, kind in ((gate, ["rsa", "-b", "2048"]), (node, ["ecdsa"])):
        spark.root(["ssh-keygen", "-q", "-N", "", "-f", "/etc/ssh/second", "-t", *kind])
        configure_sshd(spark, "HostKey /etc/ssh/second\n")
        with lab.known_hosts.open("a") as known:
            known.write(f"{spark.address} {spark.path('/etc/ssh/second.pub').read_text()}")
    lab.ssh_config.write_text(
        f"Host {node.name}\n ProxyJump {gate.user}@{gate.address}:22\n HostName {node.address}\n User {node.user}\n"
        f"Host *\n UserKnownHostsFile {lab.known_hosts}\n"
    )

    [note] = owner.json("setup", node.name, "--yes")["notes"]

    assert f"needs your agent until {gate.user}@{gate.address} accepts this key" in note
    gate.run(["tee", "--append", ".ssh/authorized_keys"], note.rpartition("key: ")[2])
    del owner.env["SSH_AUTH_SOCK"]
    assert owner.json("setup", node.name) == {
        "changed": False,
        "nodes": [{"name": node.name, "steps": [], "changes": []}],
        "notes": [],
    }
