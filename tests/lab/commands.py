"""Running a command, and failing with what it said."""

import shlex
import subprocess

from tests.lab.errors import LabError
from tests.support.waiting import DEADLINE


def run(argv, input=None, *, check=True, timeout=DEADLINE):
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, input=input or "", capture_output=True, text=True, timeout=timeout)
    return checked(done, argv) if check else done


def checked(done, argv):
    if done.returncode:
        command = shlex.join(map(str, argv))
        raise LabError(f"`{command}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done
