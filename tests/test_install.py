"""The package works away from its checkout, and the demo leaves nothing behind."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
SHIPPED = ("profiles", "playbooks", "systemd")


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("sparkctl", *SHIPPED):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", "-C", folder, *words)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.timeout(400)  # the demo alone takes a minute and a half
def test_an_installed_copy_runs_with_its_shipped_files(repository, tmp_path, source):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    # The libraries are this environment's, so that nothing is downloaded.
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository)
    what = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{repository.as_uri()}"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(tmp_path / "venv/bin/python", "-m", "pip", "install", *offline, what, cwd=tmp_path)
    sparkctl, env = (
        tmp_path / "venv/bin/sparkctl",
        os.environ | {"TMPDIR": str(tmp_path), "SPARKCTL_HOME": "home"},
    )

    profiles = json.loads(run(sparkctl, "profiles", "--json", cwd=tmp_path, env=env))["profiles"]

    assert {Path(profile["file"]).parent for profile in profiles} == {packages / "sparkctl/shipped/profiles"}
    for kind in SHIPPED:
        assert sorted(os.listdir(packages / "sparkctl/shipped" / kind)) == sorted(os.listdir(ROOT / kind))
    if source == "wheel":
        assert "SIMULATED" in run(sparkctl, "demo", cwd=tmp_path, env=env)
        described = (str(process.info) for process in psutil.process_iter(["cmdline", "environ"]))
        assert not [text for text in described if f"{tmp_path}/sparkctl-demo-" in text]
