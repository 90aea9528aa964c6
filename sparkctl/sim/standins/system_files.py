"""Writes what a Spark shows of its kernel, driver and account, under /proc, /boot, /etc and the journal."""

import time
from pathlib import Path

from .state import State, driver_version
from .trees import write_in_place

KERNEL = "6.17.0-1032-nvidia"
KHO_KERNEL = "7.0.0-1019-nvidia"
NEWER_KERNEL = "7.0.0-1021-nvidia"
NEWER_DRIVER = "615.71.09"
EARLYOOM_PID = 4200001
# Every healthy boot has the second line, which forums blame for slow links.
AT_BOOT = (
    "Linux version {kernel} (buildd@host) #32-Ubuntu SMP PREEMPT_DYNAMIC",
    "mlx5_core 0000:01:00.0: mlx5_pcie_event:326:(pid 165): Detected insufficient power on the PCIe slot (27W).",
    "mlx5_core 0000:01:00.0: Port module event: module 0, Cable plugged",
    "mlx5_core 0000:01:00.0 enp1s0f0np0: Link up",
)


def write(root: Path, state: State) -> None:
    faults, driver = state["faults"], driver_version(state)
    kernel = KHO_KERNEL if "kho" in faults else KERNEL
    memlock = 8 * 2**20 if "memlock" in faults else "unlimited"
    files = {
        "proc/sys/kernel/random/boot_id": state["boot_id"],
        "proc/sys/kernel/osrelease": kernel,
        "proc/sys/kernel/hostname": state["name"],
        "proc/cmdline": f"BOOT_IMAGE=/boot/vmlinuz-{kernel} root=/dev/nvme0n1p2 ro quiet splash",
        "proc/driver/nvidia/version": (
            f"NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  {driver}  "
            "Release Build  (builder@host)  Tue Jun 23 08:34:19 UTC 2026\n"
            "GCC version:  gcc version 13.3.0 (Ubuntu 13.3.0-6ubuntu2~24.04.1)"
        ),
        "proc/stat": f"btime {int(state['booted'])}",
        "proc/self/limits": f"Max locked memory         {memlock:<20} {memlock:<20} bytes",
        "proc/buddyinfo": "Node 0, zone   Normal  412  377  301  260  198  140  91  55  30  19  27011",
        "etc/dgx-release": 'DGX_NAME="DGX Spark"\nDGX_SWBUILD_VERSION="7.2.3"\nDGX_SERIAL_NUMBER="SIM0000000001"',
        "var/log/kernel": _journal(state, kernel),
        f"boot/vmlinuz-{kernel}": "",
        f"boot/config-{kernel}": "CONFIG_CMA=y\nCONFIG_KEXEC_HANDOVER=y"
        + "\nCONFIG_KEXEC_HANDOVER_ENABLE_DEFAULT=y" * ("kho" in faults),
        f"lib/modules/{kernel}/modules.dep": "kernel/nvidia-580-open/nvidia.ko: kernel/crypto/ecc.ko",
    }
    if "no-module" in faults:
        files[f"boot/vmlinuz-{NEWER_KERNEL}"] = ""
        files[f"lib/modules/{NEWER_KERNEL}/modules.dep"] = "kernel/crypto/ecc.ko:"
    if "earlyoom" in faults:
        files[f"proc/{EARLYOOM_PID}/status"] = "Name:\tearlyoom\nRssAnon:\t     132 kB"
    if "no-linger" in faults:
        files["run/systemd/system/.keep"] = ""
    if "upgrade" in faults:
        files["run/reboot-required"] = "*** System restart required ***"
    else:
        (root / "run/reboot-required").unlink(missing_ok=True)
    for folder in ("boot", "run/systemd", f"proc/{EARLYOOM_PID}"):
        _keep_only(root, folder, files)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_in_place(root / name, text + "\n")
    _link_library(root / "usr/lib/aarch64-linux-gnu", NEWER_DRIVER if "nvml-mismatch" in faults else driver)


def _keep_only(root: Path, folder: str, files: dict[str, str]) -> None:
    import shutil  # slow to import, and most stand-ins never get here

    for entry in (root / folder).glob("*"):
        if not any(Path(name).is_relative_to(entry.relative_to(root)) for name in files):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _link_library(folder: Path, version: str) -> None:
    library, link = folder / f"libcuda.so.{version}", folder / "libcuda.so.1"
    if link.resolve().name != library.name:
        folder.mkdir(parents=True, exist_ok=True)
        library.touch()
        link.unlink(missing_ok=True)
        link.symlink_to(library.name)


def _journal(state: State, kernel: str) -> str:
    lines = [(state["booted"], line.format(kernel=kernel)) for line in AT_BOOT]
    if xid := state["faults"].get("xid"):
        lines.append((xid["time"], f"NVRM: Xid (PCI:000f:01:00): {xid['number']}, pid=4069, name=python3"))
    if said := state["faults"].get("kernel-log"):
        lines += [(said["time"], said["line"])] * said["times"]
    stamps = (time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(when)) for when, _ in lines)
    return "\n".join(
        f"{stamp} {state['name']} kernel: {line}" for stamp, (_, line) in zip(stamps, lines, strict=True)
    )
