"""The docker commands other than `run`."""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from ..hardware import Hardware
from ..state import Json
from . import image_commands
from .containers import Container, every_container, find_container
from .images import DockerError, Images
from .options import Options, last, parse

VERSION = "29.2.1"


def main(hardware: Hardware, words: list[str]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if words[:1] == ["container"]:
        words = words[1:]
    if words[:2] == ["image", "inspect"]:
        words = ["inspect", "--type", "image", *words[2:]]
    if words[:2] == ["image", "prune"]:
        words = ["image-prune", *words[2:]]
    try:
        if "no-docker" in hardware.read()["faults"]:
            raise DockerError(
                "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. "
                "Is the docker daemon running?"
            )
        if words[:1] == ["run"]:
            from .run import run

            return run(hardware, words[1:])
        if not words or words[0] not in COMMANDS:
            raise DockerError(f"docker: unknown command: docker {' '.join(words[:1])}")
        command, valued, switches, least = COMMANDS[words[0]]
        options, names = parse(words[1:], valued, switches)
        if len(names) < least:
            raise DockerError(f"docker: 'docker {words[0]}' requires at least {least} argument(s)")
        command(hardware, options, names)
    except DockerError as error:
        print(error, file=sys.stderr)
        return error.code
    except FileNotFoundError:  # removed between finding it and reading it
        print(f"Error response from daemon: No such container: {words[-1]}", file=sys.stderr)
        return 1
    return 0


def _render(template: str, document: Json) -> str:
    """The simple Go templates: {{.A.B}} and {{json .A}}."""

    def value(match: re.Match[str]) -> str:
        found: Any = document
        for key in filter(None, match[2].split(".")):
            if not isinstance(found, dict) or key not in found:
                raise DockerError(f"template parsing error: can't evaluate field {key}")
            found = found[key]
        return found if isinstance(found, str) and not match[1] else json.dumps(found)

    return re.sub(r"\{\{\s*(json\s+)?([.\w]+)\s*\}\}", value, template)


def _inspect(hardware: Hardware, options: Options, names: list[str]) -> None:
    finders: dict[str, Callable[[str], Json]] = {
        "container": lambda name: find_container(hardware.folder, name).inspect(),
        "image": Images(hardware.folder).find,
    }
    wanted = last(options, "--type")
    documents, errors = [], []
    for name in names:
        problem = f"Error: No such object: {name}"
        for kind in (kind for kind in finders if wanted in ("", kind)):
            try:
                documents.append(finders[kind](name))
                break
            except DockerError as error:
                problem = str(error) if wanted else problem
        else:
            errors.append(problem)
    if "--format" in options:
        print("\n".join(_render(last(options, "--format"), document) for document in documents))
    else:
        print(json.dumps(documents, indent=4))
    if errors:
        raise DockerError("\n".join(errors))


def _logs(hardware: Hardware, options: Options, names: list[str]) -> None:
    container = find_container(hardware.folder, names[0])
    with ExitStack() as stack:
        files = {stream: stack.enter_context(path.open("rb")) for stream, path in container.logs.items()}
        while True:
            more_to_come = "--follow" in options and container.is_running()
            for stream, file in files.items():
                data = file.read()
                while data:
                    data = data[os.write(stream, data) :]
            if not more_to_come:
                return
            time.sleep(0.03)


def _each(act: Callable[[Container, Options], object]) -> Callable[[Hardware, Options, list[str]], None]:
    def command(hardware: Hardware, options: Options, names: list[str]) -> None:
        for name in names:
            result = act(find_container(hardware.folder, name), options)
            print(name if result is None else result)

    return command


def _kill(container: Container, options: Options) -> None:
    name = last(options, "--signal", "KILL").upper().removeprefix("SIG")
    number = int(name) if name.isdecimal() else getattr(signal, f"SIG{name}", None)
    if number is None:
        raise DockerError(f"Error response from daemon: invalid signal: {name}")
    if not container.is_running():
        raise DockerError(
            f"Error response from daemon: cannot kill container: {container.name}: container is not running"
        )
    container.send(number)
    if number == signal.SIGKILL:
        container.wait()


def _stop(container: Container, options: Options) -> None:
    container.stop(float(last(options, "--timeout")) if "--timeout" in options else None)


def _start(hardware: Hardware, options: Options, names: list[str]) -> None:
    from .run import start_again

    for name in names:
        start_again(hardware, find_container(hardware.folder, name))
        print(name)


def _remove(hardware: Hardware, options: Options, names: list[str]) -> None:
    import shutil

    for name in names:
        try:
            container = find_container(hardware.folder, name)
        except DockerError as error:
            if "--force" not in options:
                raise
            print(error, file=sys.stderr)
            continue
        if container.is_running() and "--force" not in options:
            raise DockerError(
                f'Error response from daemon: cannot remove container "{name}": container is running'
            )
        container.send(signal.SIGKILL)
        container.wait()
        container.description.unlink(missing_ok=True)
        shutil.rmtree(container.folder, ignore_errors=True)
        print(name)


def _passes(document: Json, condition: str) -> bool:
    kind, _, wanted = condition.partition("=")
    if kind == "name":
        return bool(re.search(wanted, document["Name"]) or re.search(wanted, document["Name"][1:]))
    if kind != "label":
        raise DockerError(f"Error response from daemon: invalid filter '{kind}'")
    key, equals, value = wanted.partition("=")
    labels = document["Config"]["Labels"]
    return key in labels and (not equals or labels[key] == value)


def _ps(hardware: Hardware, options: Options, names: list[str]) -> None:
    template = last(options, "--format", "{{.ID}}" if "--quiet" in options else "")
    if not template:
        template = "{{.ID}}   {{.Image}}   {{.State}}   {{.Names}}"
        print("CONTAINER ID   IMAGE   STATUS   NAMES")
    for container in every_container(hardware.folder):
        with suppress(FileNotFoundError):  # removed meanwhile
            document = container.inspect()
            shown = document["State"]["Running"] or "--all" in options
            if shown and all(_passes(document, condition) for condition in options.get("--filter", [])):
                row = {
                    "ID": document["Id"] if "--no-trunc" in options else document["Id"][:12],
                    "Names": container.name,
                    "Image": document["Config"]["Image"],
                    "State": document["State"]["Status"],
                    "Labels": ",".join(
                        f"{key}={value}" for key, value in document["Config"]["Labels"].items()
                    ),
                }
                print(_render(template, row))


def _version(hardware: Hardware, options: Options, names: list[str]) -> None:
    template = last(options, "--format", "Client: {{.Client.Version}}\nServer: {{.Server.Version}}")
    about = {"Version": VERSION, "Os": "linux", "Arch": "arm64"}
    print(_render(template, {"Client": about, "Server": about}))


def _info(hardware: Hardware, options: Options, names: list[str]) -> None:
    runtimes = {"runc": {"path": "runc"}, "nvidia": {"path": "nvidia-container-runtime"}}
    info = {
        "ServerVersion": VERSION,
        "Driver": "overlay2",
        "DockerRootDir": str(hardware.folder / "docker"),
        "Runtimes": runtimes,
        "DefaultRuntime": "runc",
    }
    print(_render(last(options, "--format", "Server Version: {{.ServerVersion}}"), info))


def _images(hardware: Hardware, options: Options, names: list[str]) -> None:
    template = last(options, "--format", "{{.ID}}" if "--quiet" in options else "")
    if not template:
        template = "{{.Repository}}   {{.Tag}}   {{.ID}}"
        print("REPOSITORY   TAG   IMAGE ID")
    for image in Images(hardware.folder).all():
        for name in image["RepoTags"] or ["<none>:<none>"]:
            repository, _, tag = name.rpartition(":")
            if not names or names[0] in (name, repository):
                print(_render(template, {"Repository": repository, "Tag": tag, "ID": image["Id"][7:19]}))


# Name -> function, options with a value, switches, and the least number of arguments.
COMMANDS: dict[str, tuple[Callable[[Hardware, Options, list[str]], None], str, str, int]] = {
    "inspect": (_inspect, "--type -f/--format", "", 1),
    "logs": (_logs, "", "-f/--follow", 1),
    "wait": (_each(lambda container, _: container.wait()), "", "", 1),
    "kill": (_each(_kill), "-s/--signal", "", 1),
    "stop": (_each(_stop), "-t/--time/--timeout", "", 1),
    "start": (_start, "", "", 1),
    "rm": (_remove, "", "-f/--force", 1),
    "ps": (_ps, "-f/--filter --format", "-a/--all -q/--quiet --no-trunc", 0),
    "version": (_version, "-f/--format", "", 0),
    "info": (_info, "-f/--format", "", 0),
    "tag": (image_commands.tag, "", "", 2),
    "rmi": (image_commands.untag, "", "", 1),
    "image-prune": (image_commands.prune, "", "-f/--force", 0),
    "build": (image_commands.build, "-t/--tag --network", "--force-rm", 1),
    "save": (image_commands.save, "--platform", "", 1),
    "load": (image_commands.load, "", "-q/--quiet", 0),
    "pull": (image_commands.pull, "", "-q/--quiet", 1),
    "images": (_images, "--format", "-q/--quiet", 0),
}
