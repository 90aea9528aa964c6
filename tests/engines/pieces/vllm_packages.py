"""vLLM's own wheel and what it needs, less the packages that only a GPU can use. This is the slow piece."""

import sys
import sysconfig
from importlib.metadata import Distribution

from packaging.requirements import Requirement

from tests.lab.pieces.cache import Piece

VERSION = "0.36.0"
# The wheel asks for torch 2.14.0, and runs on the release before it.
PINNED = ("torch==2.13.0", "transformers==5.27.1")
LEFT_OUT = (
    *("torch", "PyNv", "flashinfer", "tilelang", "nvidia", "nvtx", "fastsafetensors"),
    *("instanttensor", "quack", "tokenspeed", "humming", "apache-tvm"),
)


def site_packages(venv):
    return venv / sysconfig.get_path("purelib", "venv", {"base": "."})


def build(workshop):
    workshop.run(sys.executable, "-m", "venv", workshop.out)
    # A run imports a small part of these packages, and compiles that part then.
    install = (workshop.out / "bin/python", "-m", "pip", "install", "--no-compile")
    workshop.run(*install, "--no-deps", f"vllm=={VERSION}")
    wanted = Distribution.at(site_packages(workshop.out) / f"vllm-{VERSION}.dist-info").requires
    needed = [line for line in wanted if not Requirement(line).name.startswith(LEFT_OUT)]
    workshop.run(*install, *PINNED, *(line for line in needed if "extra ==" not in line))


PIECE = Piece("vllm-packages", (sys.base_prefix, sys.version, VERSION, PINNED, LEFT_OUT), build)
