"""The `docker run` of a rank, and the folder in which its build keeps compiled kernels."""

import itertools
import shlex
from dataclasses import replace

import pytest

from sparkctl.node import caches
from sparkctl.plan.needs import needs_of, pin_of
from sparkctl.plan.ranks import plan_group
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.caches import OpenCache
from tests.support.facts import facts

PATCH = "docker: {mounts: ['/patch.py:/usr/lib/dist-packages/vllm/a.py']}"


@pytest.fixture
def plan(release_of):
    def planned(settings="engine: vllm", patch="p0", **image):
        placed = release_of(
            f"workloads: {{llm: {{model: ~/m, build: {{image: it}}, {settings}}}}}"
        ).workloads[0]
        login = replace(facts().login, uid=1000, gid=1001)
        needs = needs_of(placed, 0, login)
        found = {need.key: Artifact(need.name, patch) for need in needs.all}
        found[needs.build.key] = replace(Artifact("it", "i0"), **image)
        own = facts(login=login, artifacts=found)
        placed = placed.model_copy(update={"pins": {"spark-a": pin_of(needs, own)}})
        return plan_group(placed.groups[0], {"spark-a": own}, "cluster", 1, pinned=False)[0]

    return planned


def test_a_container_may_open_many_files_and_is_the_kernels_first_victim(plan):
    options = set(itertools.pairwise(plan().spec.argv))
    assert {("--ulimit", "nofile=500000:500000"), ("--oom-score-adj", "1000")} <= options


@pytest.mark.parametrize(
    ("entrypoint", "ending"),
    [("/opt/nvidia/nvidia_entrypoint.sh", "host it vllm serve"), ("/start.sh", "--entrypoint vllm it serve")],
)
def test_only_nvidias_entrypoint_is_kept(plan, entrypoint, ending):
    assert ending in shlex.join(plan(entrypoint=(entrypoint,)).spec.argv)


def test_flare_runs_as_the_login_with_its_keys_and_shares(plan):
    spec = plan("engine: flare").spec
    assert spec.folders == ("/home/ops/.config/flare", "/home/ops/.cache/flare")
    assert list(spec.files.values()) == ["ops:x:1000:1001::/home/ops:/bin/sh\n"]
    assert ("--user", "1000:1001") in itertools.pairwise(spec.argv)
    assert all(f"type=bind,source={folder},target={folder}" in spec.argv for folder in spec.folders)


@pytest.mark.parametrize("own", ["args: --package-cache /c", "args: --trust-store /t", "docker: {user: '7'}"])
def test_flare_is_left_to_an_owner_who_chose_its_user_or_folders(plan, own):
    spec = plan(f"engine: flare, {own}").spec
    assert (spec.folders, spec.files) == ((), {})


def test_a_cache_belongs_to_a_build_its_user_and_its_patches_and_not_to_flags(plan):
    assert plan().spec.cache == plan("engine: vllm, args: --max-model-len 9").spec.cache
    others = [
        plan(),
        plan(content="i1"),
        plan("engine: vllm, docker: {user: '7'}"),
        plan(f"engine: vllm, {PATCH}"),
        plan(f"engine: vllm, {PATCH}", patch="p1"),
    ]
    assert len({one.spec.cache for one in others}) == len(others)


def test_a_cache_variable_of_the_image_or_the_owner_stands(plan):
    env = plan("engine: vllm, env: {VLLM_CACHE_ROOT: /own}", env=("TRITON_CACHE_DIR=/baked",)).env
    assert (env["VLLM_CACHE_ROOT"], env.get("TRITON_CACHE_DIR")) == ("/own", None)
    assert env["FLASHINFER_WORKSPACE_BASE"].startswith(plan().spec.cache)


def test_caches_that_no_kept_release_can_reach_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    root = tmp_path / ".local/state/sparkctl-node/caches"
    for build in ("kept", "old"):
        assert caches.open_cache(OpenCache(str(root / build / "key"), None)).is_empty
        (root / build / "key/kernel.so").write_text("compiled")

    caches.prune(["kept"])

    assert [str(file.relative_to(root)) for file in root.rglob("*.so")] == ["kept/key/kernel.so"]
    assert not caches.open_cache(OpenCache(str(root / "kept/key"), None)).is_empty
