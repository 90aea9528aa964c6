"""`docker run`: works out what the container is given, then starts it under a supervisor of its own."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path
from typing import NoReturn

from .. import locks, marks
from ..hardware import Hardware
from ..state import Json
from ..view import CONTAINER_VARIABLE, View
from .containers import Container
from .images import CONTENTS, MODULES, NVIDIA_ENTRYPOINT, DockerError, Images, save_json
from .options import Options, last, parse

VALUED = (
    "--pull --name -l/--label --restart --gpus --net/--network --ipc --shm-size --device --cap-add --ulimit "
    "--security-opt --stop-timeout -u/--user -w/--workdir -e/--env --env-file -v/--volume --mount "
    "--entrypoint -m/--memory --log-driver --log-opt --oom-score-adj"
)
SWITCHES = "-d/--detach --init --privileged --rm"
REFUSED = 125


def run(hardware: Hardware, words: list[str]) -> int:
    hardware.note("docker_run_once" if "--rm" in words else "docker_run", argv=["docker", "run", *words])
    options, rest = parse(words, VALUED, SWITCHES, stop_at_word=True)
    attached = "--detach" not in options
    if not rest:
        raise DockerError("docker: 'docker run' requires at least 1 argument", REFUSED)
    if attached != ("--rm" in options) or not (attached or last(options, "--network") == "host"):
        raise _refusal("a simulated Spark runs containers only with --rm, or with -d and --network host")
    images = Images(hardware.folder)
    try:
        image = images.find(rest[0])
    except DockerError as error:
        raise DockerError(f"docker: {error}", REFUSED) from None
    kind = image["Config"]["Labels"]["simulated.kind"]
    identity = os.urandom(32).hex()
    name = last(options, "--name", f"simulated_{identity[:8]}")
    if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]+", name):
        raise _refusal(f"Invalid container name ({name}), only [a-zA-Z0-9][a-zA-Z0-9_.-] are allowed")
    env = _environment(image, options)
    view = _view(hardware, name, kind, options, env)
    if view.gpu and "nvml-mismatch" in hardware.read()["faults"]:
        raise _refusal(
            "nvidia-container-cli: initialization error: nvml error: driver/library version mismatch"
        )
    if view.gpu and "no-toolkit" in hardware.read()["faults"]:
        raise _refusal('could not select device driver "" with capabilities: [[gpu]]')
    command = _command(image, options, rest[1:])
    argv, view = _resolve(command, view, images.bin_folder(kind), CONTENTS[kind])
    if attached:
        argv[1:] = (_as_seen(word, view, images.bin_folder(kind), CONTENTS[kind]) for word in argv[1:])
    description = {
        "Id": identity,
        "Name": f"/{name}",
        "Image": image["Id"],
        "Path": command[0],
        "Args": command[1:],
        "State": {"OOMKilled": False, "StartedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())},
        "Mounts": [
            {"Source": source, "Destination": target} for target, source in (view.mounts or {}).items()
        ],
        "Config": {
            "Image": rest[0],
            "Labels": {
                key: value for key, _, value in (x.partition("=") for x in options.get("--label", []))
            },
            "Env": [f"{key}={value}" for key, value in env.items()],
            "User": last(options, "--user"),
            "WorkingDir": last(options, "--workdir"),
            "StopTimeout": int(last(options, "--stop-timeout", "10")),
        },
    }
    container = _claim(hardware, name)
    # HOME is the container's own folder, so that no host program writes to this machine's /root.
    env |= {
        "PATH": f"{images.bin_folder(kind)}:/usr/bin:/bin",
        "HOME": str(container.folder),
        CONTAINER_VARIABLE: json.dumps(view._asdict()),
    }
    launch: Json = {"argv": argv, "env": env, "cwd": str(view.find(".") or container.folder)}
    save_json(container.launch, launch)
    try:
        _start(hardware, container, description, **launch)
    except DockerError:
        shutil.rmtree(container.folder)
        raise
    if attached:
        return _attend(container)
    print(identity)
    return 0


def _attend(container: Container) -> int:
    code = container.wait()
    for stream, path in container.logs.items():
        os.write(stream, path.read_bytes())
    container.description.unlink()
    shutil.rmtree(container.folder)
    return code


def _as_seen(word: str, view: View, bin_folder: Path, contents: list[str]) -> str:
    """A shell runs on the host, so a path that it is given becomes the one that the container would reach."""
    if not word.startswith("/") or "\n" in word:
        return word
    try:
        return str(view.find(word) or _resolve([word], view, bin_folder, contents)[0][0])
    except DockerError:
        return f"{bin_folder}/outside{word}"


def start_again(hardware: Hardware, container: Container) -> None:
    if not container.is_running():
        container.lock.write_text("")
        _start(hardware, container, container.inspect(), **json.loads(container.launch.read_bytes()))


def _refusal(reason: str, code: int = REFUSED) -> DockerError:
    return DockerError(f"docker: Error response from daemon: {reason}", code)


def _claim(hardware: Hardware, name: str) -> Container:
    folder = hardware.folder / "docker/containers" / name
    try:
        folder.mkdir(parents=True, mode=0o700)
    except FileExistsError:
        raise _refusal(
            f'Conflict. The container name "/{name}" is already in use. '
            "You have to remove (or rename) that container to be able to reuse that name."
        ) from None
    return Container(folder)


def _environment(image: Json, options: Options) -> dict[str, str]:
    entries = list(image["Config"]["Env"])
    for file in options.get("--env-file", []):
        if not os.path.isfile(file):
            raise DockerError(f"docker: open {file}: no such file or directory", REFUSED)
        lines = (line.lstrip() for line in Path(file).read_text().split("\n"))
        entries += [line for line in lines if line and not line.startswith("#")]
    env = {}
    for key, equals, value in (entry.partition("=") for entry in entries + options.get("--env", [])):
        if equals or key in os.environ:
            env[key] = value if equals else os.environ[key]
    return env


def _view(hardware: Hardware, name: str, kind: str, options: Options, env: dict[str, str]) -> View:
    privileged = "--privileged" in options
    devices = [device.partition(":")[0].rstrip("/") for device in options.get("--device", [])]
    return View(
        container=name,
        mounts=_mounts(hardware, options),
        cwd=last(options, "--workdir", "/"),
        home=env.get(
            "HOME", "/" if last(options, "--user", "0").split(":")[0] not in ("0", "root") else "/root"
        ),
        modules=MODULES.get(kind, ()),
        init="--init" in options,
        gpu="--gpus" in options or "nvidia.com/gpu=all" in devices,
        infiniband=privileged or "/dev/infiniband" in devices,
        memlock=any(limit.startswith("memlock=-1") for limit in options.get("--ulimit", [])),
        io_uring=privileged or "seccomp=unconfined" in options.get("--security-opt", []),
    )


def _mounts(hardware: Hardware, options: Options) -> dict[str, str]:
    pairs = []
    for volume in options.get("--volume", []):
        source, target, *mode = [*volume.split(":"), ""]
        if not target or mode not in ([""], ["ro", ""], ["rw", ""]):
            raise _refusal(f"invalid volume specification: '{volume}'")
        if not source.startswith("/"):
            if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]+", source):
                raise _refusal(
                    f'create {source}: "{source}" includes invalid characters for a local volume name'
                )
            source = str(hardware.folder / "docker/volumes" / source)
        # Docker makes a missing source as an empty folder. Here, only inside the Spark.
        if not os.path.exists(source) and Path(source).resolve().is_relative_to(hardware.folder):
            os.makedirs(source)
        pairs.append((target, source))
    pairs += [_bind_mount(mount) for mount in options.get("--mount", [])]
    mounts: dict[str, str] = {}
    for target, source in pairs:
        if not target.startswith("/"):
            raise _refusal(f"invalid mount path: '{target}' mount path must be absolute")
        if os.path.normpath(target) in mounts:
            raise _refusal(f"Duplicate mount point: {target}")
        mounts[os.path.normpath(target)] = source
    return mounts


def _bind_mount(text: str) -> tuple[str, str]:
    import csv

    fields = {key: value for key, _, value in (part.partition("=") for part in next(csv.reader([text])))}
    source = fields.pop("source", "") or fields.pop("src", "")
    target = fields.pop("target", "") or fields.pop("dst", "") or fields.pop("destination", "")
    if fields.pop("type", "") != "bind" or set(fields) - {"readonly", "ro"} or not target:
        raise DockerError(f'invalid argument "{text}" for "--mount" flag', REFUSED)
    if not source.startswith("/") or not os.path.exists(source):
        raise _refusal(f'invalid mount config for type "bind": bind source path does not exist: {source}')
    return target, source


def _command(image: Json, options: Options, arguments: list[str]) -> list[str]:
    if "--entrypoint" in options:  # which also clears the image's command
        command = [*filter(None, [last(options, "--entrypoint")]), *arguments]
    else:
        command = [*image["Config"]["Entrypoint"], *(arguments or image["Config"]["Cmd"] or [])]
    command = command[1:] if command[:1] == [NVIDIA_ENTRYPOINT] else command
    if not command:
        raise _refusal("no command specified")
    return command


def _resolve(command: list[str], view: View, bin_folder: Path, contents: list[str]) -> tuple[list[str], View]:
    """The host command that stands for the container's."""
    program, *arguments = command
    is_python = Path(program).name == "python3"
    if is_python and arguments and Path(arguments[0]).name == "boot.py" and (bin_folder / "boot.py").exists():
        return [str(bin_folder / "boot.py"), *arguments[1:]], view._replace(program=tuple(command[:2]))
    if "/" in program and (mounted := view.find(program)):
        found: str | None = str(mounted)
    elif program in contents:
        found = str(bin_folder / Path(program).name)
    elif "/" not in program or os.path.dirname(program) in ("/bin", "/usr/bin"):
        found = shutil.which(program, path=f"{bin_folder}:/usr/bin:/bin")
    else:
        found = None
    if found is None or not os.access(found, os.X_OK) or os.path.isdir(found):
        reason = f'exec: "{program}": executable file not found in $PATH'
        raise _refusal(
            f"failed to create task for container: unable to start container process: {reason}", 127
        )
    is_interpreter = is_python or Path(program).name in ("sh", "bash")
    if is_interpreter and arguments and (script := view.find(arguments[0])):
        return [found, str(script), *arguments[1:]], view
    is_engine = found.startswith(str(bin_folder))
    return [found, *arguments], view._replace(program=(program,) if is_engine else ())


def _start(
    hardware: Hardware,
    container: Container,
    description: Json,
    argv: list[str],
    env: dict[str, str],
    cwd: str,
) -> None:
    lock = locks.hold(container.lock)
    started, tell_started = os.pipe()
    if os.fork() == 0:
        try:
            os.setsid()
            os.chdir(cwd)
            _supervise(hardware, container, description, argv, env, lock, tell_started)
        finally:
            os._exit(0)
    os.close(lock)
    os.close(tell_started)
    if not os.read(started, 1):
        raise _refusal(f"unable to start container process: exec {argv[0]} failed", 126)


def _supervise(
    hardware: Hardware,
    container: Container,
    description: Json,
    argv: list[str],
    env: dict[str, str],
    lock: int,
    tell_started: int,
) -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream, path in container.logs.items():
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), stream)
    mark = int(description["Id"][:12], 16) + 2**48
    marks.set_mark(marks.CONTAINER, mark)
    pid = os.posix_spawn(argv[0], argv, env, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    description["State"]["Pid"] = pid
    save_json(container.description, description)
    os.write(tell_started, b"!")
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    marks.end_all(lambda other: marks.has_mark(other, marks.CONTAINER, mark))
    hardware.tick()
    os.write(lock, str(code if code >= 0 else 128 - code).encode())
    os._exit(0)
