"""`docker run` and `create` in a node: the real ones, less the options that need a Spark. Standard library only."""

import json
import os
import sys
from pathlib import Path

DOCKER = "/usr/bin/docker"
SWITCHES = {
    *("-d", "-i", "-t", "-P", "--detach", "--interactive", "--tty", "--publish-all", "--init", "--rm"),
    *("--privileged", "--read-only", "--no-healthcheck", "--oom-kill-disable", "--sig-proxy", "--help"),
}


def split_options(words):
    """Return the options of `docker run` as (flag, value or None), and the image with its command."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-") and rest[0] != "--":
        word = rest.pop(0)
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            value = value if equals else None
        elif word[:2] in SWITCHES and len(word) > 2:  # -dit
            flag, value = word[:2], None
            rest.insert(0, f"-{word[2:]}")
        else:
            flag, value = word[:2], word[2:].removeprefix("=") or None
        if value is None and flag not in SWITCHES and rest:
            value = rest.pop(0)
        options.append((flag, value))
    return options, rest


def cannot_work_here(flag, value):
    return (
        flag == "--gpus"
        or (flag == "--device" and value.startswith(("/dev/infiniband", "nvidia.com/gpu")))
        # No process here may raise its hard limits.
        or (flag == "--ulimit" and value.startswith(("memlock=", "nofile=")))
        # With either of these, a container could write the real machine's /proc/sys.
        or flag == "--privileged"
        or (flag == "--security-opt" and value.startswith("systempaths"))
    )


def granted(options):
    """What the container would have had on a Spark, for the stand-in engine to act on."""

    def has(wanted_flag, prefix=""):
        return any(flag == wanted_flag and (value or "").startswith(prefix) for flag, value in options)

    return {
        "container": dict(options).get("--name", "unnamed"),
        "init": has("--init"),
        "gpu": has("--gpus") or has("--device", "nvidia.com/gpu"),
        "infiniband": has("--privileged") or has("--device", "/dev/infiniband"),
        "memlock": has("--ulimit", "memlock=-1"),
        "io_uring": has("--privileged") or has("--security-opt", "seccomp=unconfined"),
    }


def rewrite(words, shared_folders):
    from sparkctl.sim.standins.view import CONTAINER_VARIABLE

    options, rest = split_options(words)
    kept = [
        flag if value is None else f"{flag}={value}"
        for flag, value in options
        if not cannot_work_here(flag, value or "")
    ]
    mounts = [f"--volume={path}:{path}" for path in (*shared_folders, "/proc/meminfo", "/sys/class")]
    return [*kept, *mounts, f"--env={CONTAINER_VARIABLE}={json.dumps(granted(options))}", *rest]


def main(hardware_folder, *words):
    code_folder = os.path.dirname(__file__)
    sys.path.append(code_folder)
    from sparkctl.sim.standins.hardware import Hardware

    verb, *arguments = words[1:] if words[0] == "container" else words
    Hardware(Path(hardware_folder)).note(
        f"docker_{verb}{'_once' * ('--rm' in arguments)}", argv=["docker", verb, *arguments]
    )
    os.execv(DOCKER, ["docker", verb, *rewrite(arguments, [code_folder, hardware_folder])])


if __name__ == "__main__":
    main(*sys.argv[1:])
