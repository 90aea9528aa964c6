"""A warning ends once the profile answers it, and its remedy is such an answer."""

import re
from dataclasses import replace

import pytest

from sparkctl.checks import CHECKS, run_checks
from sparkctl.checks.input import CheckInput, KnownGood
from sparkctl.config.cluster import Cluster
from sparkctl.plan.catalog import check_files
from sparkctl.plan.hosts import host_of
from sparkctl.plan.warnings import profile_warnings
from tests.support.facts import facts, named, system

VLLM = "engine: vllm, model: ~/m"


@pytest.fixture
def warned(release_of):
    def warnings(check, workload, driver="580.178.04", **more):
        host = facts(1, system=system(library=driver))
        host = replace(host, module_version=driver, gpu=replace(host.gpu, driver=driver))
        ((node, host),) = named(host)
        groups = release_of(f"workloads: {{llm: {{{workload}}}}}").groups()
        inputs = CheckInput("id", [node], {node.name: host}, groups=groups, **more)
        return [one for one in run_checks(inputs, CHECKS.keys() - {check}) if one.level != "ok"]

    return warnings


def setting_in(remedy):
    return re.search(r"`([^`]+: [^`]+)`", remedy)[1]


def test_a_driver_that_the_profile_requires_is_not_called_unvalidated(warned):
    (warning,) = warned("driver", VLLM, "615.71.09")
    assert "NVIDIA validates only R580" in warning.message
    assert warned("driver", f"{VLLM}, {setting_in(warning.remedy)}", "615.71.09") == []
    assert warned("driver", f"{VLLM}, requires: {{driver: '>=615'}}", "615.71.09") == []
    assert warned("driver", f"{VLLM}, requires: {{driver: '>=580.178'}}", "615.71.09") == [warning]


def test_a_driver_that_the_profile_requires_is_no_drift(warned):
    before, requiring = host_of(facts(1)), f"{VLLM}, requires: {{driver: '>=615'}}"

    def drift(workload, host):
        found = warned("drift", workload, "615.71.09", known_good=KnownGood(4, {"spark-a": host}))
        return " ".join(one.message for one in found)

    assert "changed from 580.178.04 to 615.71.09" in drift(VLLM, before)
    assert drift(requiring, before) == ""
    kernel_too = drift(requiring, before.model_copy(update={"kernel": "6.11"}))
    assert "6.11" in kernel_too and "615" not in kernel_too


def test_a_server_without_keys_may_be_opened_with_host_but_not_by_a_pasted_flag(warned):
    comfy = "engine: comfyui, cwd: ~/c"
    assert warned("exposure", f"{comfy}, host: 0.0.0.0") == []
    assert len(warned("exposure", f"{comfy}, args: [--listen]")) == 1
    assert len(warned("exposure", "engine: llama.cpp, model: ~/m, host: 0.0.0.0")) == 1


def test_following_the_remedy_for_an_open_vllm_brings_no_second_warning(warned):
    (warning,) = warned("exposure", VLLM)
    assert warned("exposure", f"{VLLM}, {setting_in(warning.remedy)}") == []


@pytest.mark.parametrize(
    ("workload", "guard", "words"),
    [
        (f"{VLLM}, memory: {{reserve: 8GiB}}", "{act: 9GiB}", "the memory guard stops it"),
        (f"{VLLM}, memory: {{reserve: 8GiB}}", "{act: 9GiB, watch: true}", None),
        (
            f"{VLLM}, args: [--config, a.yaml], port: 8001",
            "{}",
            "give `host`, `memory.reserve` in the profile",
        ),
        (
            f"{VLLM}, args: [--config, a.yaml], port: 8001, host: localhost, memory: {{reserve: 9GiB}}",
            "{}",
            None,
        ),
        (f"{VLLM}, memory: {{needs: 76MiB}}", "{}", "is the unit right?"),
        (f"{VLLM}, memory: {{needs: 200MiB}}", "{}", None),
    ],
)
def test_the_warnings_about_a_profiles_own_settings(release_of, workload, guard, words):
    release = release_of(f"guard: {guard}\nworkloads: {{llm: {{{workload}}}}}")
    warnings = profile_warnings(release, Cluster.model_validate({"nodes": ["spark-a"]}))
    assert [words in one for one in warnings] == [True] if words else warnings == []


@pytest.mark.parametrize(
    ("program", "more", "is_warned"),
    [
        ("./build/bin/llama-server", "", True),
        ("$ ./build/bin/llama-server", "", True),
        ("llama-server", "", False),
        ("./build/bin/llama-server", ", build: {binary: ./build/bin/llama-server}", False),
        ("./build/bin/llama-server", ", build: {image: it}", False),
    ],
)
def test_a_pasted_programs_path_is_not_dropped_in_silence(home, release_of, program, more, is_warned):
    release_of(f"workloads: {{llm: {{engine: llama.cpp, args: '{program} -m ~/m.gguf'{more}}}}}")
    (result,) = check_files(home, ["it"])
    remedies = [setting_in(note[note.index(";") :]) for note in result["notes"]]
    assert remedies == ["build: {binary: ./build/bin/llama-server}"] * is_warned
