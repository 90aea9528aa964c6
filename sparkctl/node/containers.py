"""Ranks in Docker, through the `docker` command."""

import json
from typing import Any

from sparkctl.node import host
from sparkctl.wire.artifacts import Artifact

DEADLINE = 20.0
START_DEADLINE = 120.0
# Image stores fill in the rest of an image's config differently.
CONFIG_KEYS = ("Env", "Entrypoint", "Cmd", "User", "WorkingDir")


def start(argv: list[str], env: dict[str, str]) -> host.Output:
    return host.run(argv, timeout=START_DEADLINE, env=env)


def state(name: str) -> dict[str, Any] | None:
    found = inspect(name)
    return found and dict(found["State"])


def inspect(name: str) -> dict[str, Any] | None:
    """None when Docker says that there is no such container."""
    output = host.run(["docker", "inspect", "--type", "container", name], timeout=DEADLINE)
    if output.code == 0:
        return dict(json.loads(output.out)[0])
    if "no such" in output.err.lower():
        return None
    raise host.NodeError(f"cannot ask Docker about {name}: {output.complaint}")


def send(name: str, signal: str) -> None:
    host.run(["docker", "kill", "-s", signal, name], timeout=DEADLINE)


def remove(name: str) -> bool:
    output = host.run(["docker", "rm", "-f", name], timeout=DEADLINE)
    return output.code == 0 or "no such" in output.err.lower()


def user_of(image: str) -> str:
    output = host.run(["docker", "image", "inspect", image], timeout=DEADLINE)
    if output.code != 0:
        raise host.NodeError(f"cannot inspect {image}: {output.complaint}")
    return str((json.loads(output.out)[0].get("Config") or {}).get("User") or "")


def find_image(name: str) -> Artifact:
    import hashlib  # it loads OpenSSL, which would add a quarter to the guard's memory

    output = host.run(["docker", "image", "inspect", name], timeout=DEADLINE)
    if output.code != 0:
        missing = "no such" in output.err.lower()
        return Artifact(error="is missing" if missing else f"cannot be inspected: {output.complaint}")
    image = json.loads(output.out)[0]
    # One image has different IDs in different image stores, so it is known by its layers and config.
    config = {key: (image.get("Config") or {}).get(key) or None for key in CONFIG_KEYS}
    content = json.dumps([image["RootFS"].get("Layers"), config], sort_keys=True)
    digest = hashlib.sha256(content.encode()).hexdigest()
    return Artifact(
        image["Id"],
        digest,
        env=tuple(config["Env"] or ()),
        tags=tuple(image.get("RepoTags") or ()),
        entrypoint=tuple(config["Entrypoint"] or ()),
        processor=image.get("Architecture") or None,
    )
