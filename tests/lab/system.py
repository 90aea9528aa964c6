"""What an installer would do to a node's disk: its identity, its user and its services."""

import json
import shutil
import uuid
from dataclasses import dataclass

from tests.lab import network
from tests.lab.commands import run

SSHD_LOG = "/var/log/sshd.log"

MASKED_UNITS = (
    # These would act on the kernel, which is the real machine's.
    "systemd-sysctl.service",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-random-seed.service",
    "systemd-journald-audit.socket",
    "proc-sys-fs-binfmt_misc.automount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "dev-hugepages.mount",
    "modprobe@.service",
    "systemd-udevd.service",
    "systemd-udevd-control.socket",
    "systemd-udevd-kernel.socket",
    "systemd-udev-trigger.service",
    "systemd-hwdb-update.service",
    # Only a node whose network netplan configures has this.
    "NetworkManager.service",
    "NetworkManager-wait-online.service",
    "systemd-networkd-wait-online.service",
    # These only cost time.
    "getty.target",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "ldconfig.service",
    "systemd-journal-catalog-update.service",
)

# Ranks use the host's network, and Docker's own would need sysctls and netfilter modules.
DOCKER_SETTINGS = {"bridge": "none", "iptables": False, "ip-forward": False, "ip-masq": False}


@dataclass(frozen=True)
class Account:
    user: str
    uid: int
    home: str
    password: str


def write(disk, path, text, mode=0o644):
    file = disk / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)


def generate_key(file):
    """Make an SSH key pair, and return its public line."""
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", file])
    return file.with_name(f"{file.name}.pub").read_text().strip()


def install_services(disk, name):
    write(disk, "/etc/hostname", f"{name}\n")
    write(disk, "/etc/hosts", network.hosts_file(name))
    write(disk, "/etc/resolv.conf", "")
    write(disk, "/etc/machine-id", f"{uuid.uuid4().hex}\n")
    write(disk, "/etc/docker/daemon.json", json.dumps(DOCKER_SETTINGS))
    # A file, unlike the journal, can be read the moment a login ends, and while the node is frozen.
    write(disk, "/etc/default/ssh", f'SSHD_OPTS="-E {SSHD_LOG}"\n')
    # With logind's default of 10 s, a test that forgot linger would mostly pass.
    write(disk, "/etc/systemd/logind.conf.d/lab.conf", "[Login]\nUserStopDelaySec=1\n")
    for unit in MASKED_UNITS:
        (disk / "etc/systemd/system" / unit).symlink_to("/dev/null")


def install_host_key(disk):
    for key in disk.glob("etc/ssh/ssh_host_*"):
        key.unlink()
    write(disk, "/etc/ssh/sshd_config.d/lab.conf", "HostKey /etc/ssh/ssh_host_ed25519_key\n")
    return generate_key(disk / "etc/ssh/ssh_host_ed25519_key")


def create_account(disk, account, authorized_key):
    useradd = ["useradd", "--no-create-home", "--shell", "/bin/bash", "--groups", "adm,docker,sudo"]
    run(["chroot", disk, *useradd, "--uid", account.uid, "--home-dir", account.home, account.user])
    run(["chroot", disk, "chpasswd", "--crypt-method", "SHA512"], f"{account.user}:{account.password}\n")
    shutil.copytree(disk / "etc/skel", disk / account.home.lstrip("/"), dirs_exist_ok=True)
    write(disk, f"{account.home}/.ssh/authorized_keys", f"{authorized_key}\n", 0o600)
    (disk / account.home.lstrip("/") / ".ssh").chmod(0o700)


def give_to(account, folder):
    run(["chown", "--recursive", f"{account.uid}:{account.uid}", folder])
