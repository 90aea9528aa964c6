"""Gives a native rank what activating its environment in a login shell would give it."""

import posixpath

from sparkctl.engines.flags import Variable
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import Login

PREFIX_VARIABLES = {"venv": "VIRTUAL_ENV", "conda": "CONDA_PREFIX"}


def activated(login: Login, *programs: Artifact) -> list[Variable]:
    """Takes the first of these programs that is in an environment. Kernel builds look for ninja and nvcc."""
    folders, reasons, variables = login.path.split(":"), ["the node's account"], []
    if environment := next((program.environment for program in programs if program.environment), None):
        folders.insert(0, posixpath.join(environment.prefix, "bin"))
        reasons.insert(0, "the program's environment")
        why = "the environment that the program is in"
        variables.append(Variable(PREFIX_VARIABLES[environment.kind], environment.prefix, why))
    if login.cuda_bin and login.cuda_bin not in folders:
        # Ahead of /usr/bin, where Ubuntu's own nvcc is too old for a GB10.
        folders.insert(folders.index("/usr/bin") if "/usr/bin" in folders else len(folders), login.cuda_bin)
        reasons.append("CUDA's compiler")
    return [Variable("PATH", ":".join(dict.fromkeys(folders)), ", ".join(reasons)), *variables]
