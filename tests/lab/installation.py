"""The working tree's sparkctl in a node's venv, laid out as pip would leave it."""

import shutil

import sparkctl
from tests.lab.pieces.dependencies import CHECKOUT, PYPROJECT

DEPENDENCIES = "/opt/lab/dependencies"


def copy_package(site_packages):
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.rmtree(site_packages / "sparkctl", ignore_errors=True)
    shutil.copytree(CHECKOUT / "sparkctl", site_packages / "sparkctl", ignore=no_bytecode)
    for source, target in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"].items():
        if (CHECKOUT / source).exists():
            shutil.copytree(CHECKOUT / source, site_packages / target, ignore=no_bytecode)
    details = site_packages / f"sparkctl-{sparkctl.__version__}.dist-info"
    details.mkdir(exist_ok=True)
    (details / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: sparkctl\nVersion: {sparkctl.__version__}\n"
    )


def install(node):
    venv = node.home_path / ".venvs/sparkctl"
    node.run(["python3", "-m", "venv", "--without-pip", venv])
    [site_packages] = node.path(venv).glob("lib/python*/site-packages")
    copy_package(site_packages)
    (site_packages / "dependencies.pth").write_text(f"{DEPENDENCIES}\n")
    module, function = PYPROJECT["project"]["scripts"]["sparkctl"].split(":")
    program = venv / "bin/sparkctl"
    node.path(program).write_text(
        f"#!{venv}/bin/python\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"
    )
    node.path(program).chmod(0o755)
    node.root(["chown", "--recursive", f"{node.user}:", venv])
    return str(program)
