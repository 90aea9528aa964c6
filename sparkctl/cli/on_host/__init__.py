"""`--on HOST`: runs a command on the controller, through this machine's own `ssh`."""

import os

from sparkctl.errors import ConfigError

VARIABLE = "SPARKCTL_ON"
HERE = "local"
# A shell's start-up file runs the first, systemd the second, and the others are about this machine alone.
NOT_BY_THE_VARIABLE = (["completion"], ["daemon", "run"], ["demo"], ["sim"])


def take_host(words: list[str]) -> tuple[str | None, list[str]]:
    """Return the host to run on, or None for this one, and the words without `--on`.

    The variable is removed, so that a daemon or a playbook's command that is started here stays here.
    """
    host, rest, given = os.environ.pop(VARIABLE, "").strip(), list[str](), False
    waiting = iter(words)
    for word in waiting:
        if word == "--":
            rest += [word, *waiting]
        elif word == "--on" or word.startswith("--on="):
            host, given = word[len("--on=") :] if "=" in word else next(waiting, ""), True
            if not host:
                raise ConfigError(f"--on needs a host, as in `sparkctl --on spark-a status`, or `{HERE}`")
        else:
            rest.append(word)
    command = [
        word
        for before, word in zip(["", *rest], rest, strict=False)
        if before != "--home" and word[:1] != "-"
    ]
    stays = not given and any(command[: len(start)] == start for start in NOT_BY_THE_VARIABLE)
    return None if stays or host in ("", HERE) else host, rest
