"""Everything that needs the network, done before the lab is closed off from it."""

import importlib.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.lab.errors import LabError
from tests.lab.pieces import dependencies, llama, model, node_root, ray, snapshot

FOR_THE_MAIN_JOB = (llama.PIECE, node_root.PIECE, model.PIECE)
PIECES = (*FOR_THE_MAIN_JOB, dependencies.PIECE, ray.PIECE, snapshot.PIECE)
HUB_PACKAGES = ("iproute2", "mount", "openssh-client", "util-linux")
PYTHON_MODULES = ("gguf", "huggingface_hub", "numpy", "openai", "pytest", "pytest_timeout")


def check_machine():
    if sys.platform != "linux" or os.geteuid() != 0:
        raise LabError("it makes namespaces and mounts, so it needs root on Linux")
    if missing := [name for name in PYTHON_MODULES if importlib.util.find_spec(name) is None]:
        raise LabError(f"Python lacks {', '.join(missing)}; run: pip install -e '.[test,lab]'")


def is_installed(package):
    query = subprocess.run(["dpkg-query", "--show", "-f=${db:Status-Status}", package], capture_output=True)
    return query.stdout == b"installed"


def install(packages):
    missing = sorted({package for package in packages if not is_installed(package)})
    if not missing:
        return
    print(f"lab: installing {' '.join(missing)}", flush=True)
    apt_get = ["apt-get", "--yes", "--quiet", "-o", "DPkg::Lock::Timeout=300"]
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    # An unrelated source that fails to update should not stop the lab; the install says what matters.
    subprocess.run([*apt_get, "update"], env=environment, capture_output=True)
    done = subprocess.run(
        [*apt_get, "install", "--no-install-recommends", *missing],
        env=environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise LabError(f"apt-get could not install {' '.join(missing)}:\n{done.stderr}")


def prepare(pieces=PIECES):
    check_machine()
    cold = [piece for piece in pieces if not piece.path.exists()]
    install([*HUB_PACKAGES, *(package for piece in cold for package in piece.packages)])
    with ThreadPoolExecutor(len(pieces)) as pool:
        for building in [pool.submit(piece.ensure) for piece in cold]:
            building.result()
