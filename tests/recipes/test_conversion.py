"""What each part of a recipe becomes, seen in the ranks' own command lines."""

import shlex
import subprocess
import textwrap
from types import SimpleNamespace

import pytest
import yaml

from sparkctl.home import Home
from sparkctl.recipes.importer import import_recipes
from tests.recipes.launching import SNAPSHOT, ranks_of
from tests.support.manual import examples

USUAL = {"model": "org/model", "container": "org/image:1"}
SERVE = "vllm serve {model} -tp {tensor_parallel}"


@pytest.fixture
def imported(tmp_path):
    """Imports a recipe, given as text or by its keys."""
    home = Home.find(str(tmp_path / "home"))

    def load(text=None, **keys):
        file = tmp_path / "it.yaml"
        file.write_text(textwrap.dedent(text) if text else yaml.safe_dump(USUAL | keys, sort_keys=False))
        [outcome] = import_recipes(home, [file], force=True)
        if outcome.error:
            return outcome
        ranks, written = ranks_of(home, "it"), (home.config / "profiles/it.yaml").read_text()
        # What is doubted of the workload itself is said again at each `up`.
        remarks = outcome.warnings + outcome.notes
        said = [remark for remark in remarks if ".bak" not in remark and not remark.startswith("llm: ")]
        comments = " ".join(
            word for line in written.splitlines() if line[:1] == "#" for word in line.split()[1:]
        )
        assert all(remark in comments for remark in said), "the profile says it too"
        return SimpleNamespace(
            error=None,
            home=home,
            ranks=ranks,
            lines=[shlex.join(rank.argv) for rank in ranks],
            env=ranks[0].env,
            docker=shlex.join(ranks[0].spec.argv),
            profile=yaml.safe_load(written),
            warnings="\n".join(outcome.warnings),
            notes="\n".join(outcome.notes),
        )

    return load


def test_the_manuals_recipe_becomes_the_manuals_profile(imported):
    recipe, profile = (one.text for one in examples() if one.place.startswith("docs/tasks/recipes.md"))
    made = imported(recipe).profile
    del made["description"], made["workloads"]["llm"]["env"]
    assert made == yaml.safe_load(profile)


def test_defaults_become_vars_with_the_values_that_the_recipes_own_tool_gave(imported):
    it = imported("""
        model: org/model
        model_revision: 0123
        container: org/image
        defaults: {share: 0.70, eager: on, drafts: 2, port: 8100, sizes: 1 2, idle: 5, served_model_name: short}
        env: {A: 1.10, B: true, C: "1.10", D: null, E: "$HOME ${x}",
              F: "{config.drafts}/{launch.num_nodes}/{{config.a}}"}
        command: >
          vllm serve {model} --port {port} --gpu-memory-utilization {share} --eager {eager} --sizes {sizes}
          --speculative-config '{"model":"org/draft","n":{drafts}}' --left {unknown}
    """)
    assert it.lines[0].endswith(
        "--port 8100 --gpu-memory-utilization 0.7 --eager True --sizes 1 2 --speculative-config"
        """ '{"model":"org/draft","n":2}' --left '{unknown}' --served-model-name short"""
    )
    assert it.profile["workloads"]["llm"]["model"] == "org/model@0123"
    assert [it.env[name] for name in "ABCDEF"] == [
        "1.1",
        "True",
        "1.10",
        "None",
        "$HOME ${x}",
        "2/1/{config.a}",
    ]
    assert all(text in it.notes for text in ("idle: 5", "{unknown}", "org/draft", "the $ in E"))
    [changed] = ranks_of(it.home, "it", "vars.drafts=5")
    assert '{"model":"org/draft","n":5}' in changed.argv and changed.env["F"].startswith("5/")


@pytest.mark.parametrize(
    ("keys", "nodes", "note"),
    [
        ({"command": SERVE, "defaults": {"tensor_parallel": 2}}, 2, ""),
        ({"command": SERVE + " -pp 3", "defaults": {"tensor_parallel": 1}}, 3, ""),
        (
            {"command": "vllm serve a/b --tensor_parallel_size=4", "defaults": {"tensor_parallel": 2}},
            4,
            "parallel: 2",
        ),
        ({"command": "vllm serve {model}", "defaults": {"tensor_parallel": 2}}, 2, "tensor-parallel over 2"),
        (
            {"command": "vllm serve {model}", "defaults": {"tensor_parallel": 2}, "recipe_version": 1},
            1,
            "parallel: 2",
        ),
        ({"command": SERVE, "defaults": {"tensor_parallel": 2, "data_parallel": 2}}, 4, "--data-parallel"),
        ({"command": "vllm serve {model}", "defaults": {"pipeline_parallel": 2}}, 2, "--pipeline-parallel"),
        ({"command": "vllm serve {model}", "cluster_only": True}, 2, "tensor-parallel over 2"),
        ({"command": "vllm serve {model}", "min_nodes": 3}, 3, ""),
        ({"command": "vllm serve {model}", "defaults": {"tensor_parallel": 2}, "mode": "solo"}, 1, ""),
        ({"command": SERVE, "defaults": {"tensor_parallel": 2}, "solo_only": True}, 2, "allows 1 node"),
        ({"command": "sglang serve --model-path {model} --tp 2 --dp 2 --enable-dp-attention"}, 2, ""),
        ({"command": "sglang serve --model-path {model} --dp-size 3"}, 3, "one server on each node"),
    ],
)
def test_the_node_count(imported, keys, nodes, note):
    it = imported(**keys)
    assert len(it.ranks) == nodes and note in it.notes


@pytest.mark.parametrize(
    ("keys", "head", "worker"),
    [
        ({"command": SERVE}, "backend mp --nnodes 2 --node-rank 0", "--node-rank 1"),
        (
            {"command": SERVE + " --nnodes 2 --node-rank=0 --master-addr 1.2.3.4"},
            "addr 10.0.0.1",
            "--node-rank 1",
        ),
        ({"command": SERVE + " --distributed-executor-backend ray"}, "backend ray", "ray start --block"),
        ({"command": SERVE, "runtime": "vllm-ray"}, "backend ray", "ray start --block"),
        (
            {"command": "python3 -m vllm.entrypoints.openai.api_server --model {model} -tp 2"},
            f"vllm serve {SNAPSHOT} --served-model-name org/model",
            "--headless",
        ),
        (
            {"command": "exec /venv/bin/" + SERVE, "runtime": "vllm-ray"},
            "/venv/bin/vllm serve",
            "/venv/bin/ray start",
        ),
        (
            {"command": "python -m sglang.launch_server --model {model} --tp 2"},
            f"sglang.launch_server --model-path {SNAPSHOT}",
            "--node-rank 1 --dist-init-addr 10.0.0.1:20000",
        ),
        (
            {"command": "llama-server -hf {model} -ngl 99", "model": "org/model:Q4_K_M"},
            "--rpc 10.0.0.2:50052 --tensor-split 1,1 -ngl 99 --split-mode row",
            "ggml-rpc-server --host 10.0.0.2",
        ),
        (
            {"command": "spark serve {model}", "runtime": "atlas"},
            f"{SNAPSHOT} --model-name org/model --rank 0 --world-size 2",
            "--rank 1",
        ),
        (
            {"command": "flare run /cores/q --port 8100", "runtime": "flare"},
            "flare run /cores/q --rank 0 --rendezvous 10.0.0.1:29800",
            "flare run --rank 1",
        ),
    ],
)
def test_each_runtime_across_two_nodes(imported, keys, head, worker):
    it = imported(defaults={"tensor_parallel": 2}, **keys)
    assert head in it.lines[0] and worker in it.lines[1] and "1.2.3.4" not in it.lines[0]


@pytest.mark.parametrize(
    ("runtime", "ending"),
    [
        (
            "vllm",
            "--gpu-memory-utilization 0.8 --max-model-len 4096 --no-enable-prefix-caching --trust-remote-code"
            """ --speculative-config '{"a": {"b": true}}' --hf-overrides '{"c": 1}'""",
        ),
        ("sglang", "--mem-fraction-static 0.8 --context-length 4096 --trust-remote-code"),
        ("llama-cpp", "--no-mmap --ctx-size 4096"),
        ("modular-max", f"--model {SNAPSHOT} --max-length 4096 --served-model-name org/model"),
        ("trtllm", f"trtllm-serve {SNAPSHOT} --backend pytorch --max_seq_len 4096 --trust_remote_code"),
    ],
)
def test_without_a_command_the_known_defaults_become_flags(imported, runtime, ending):
    defaults = {
        "max_model_len": 4096,
        "enable_prefix_caching": False,
        "trust_remote_code": True,
        "dtype": None,
    }
    defaults |= {"speculative_config": {"a": {"b": True}}, "hf_overrides": '{"c": 1}', "novel": 1}
    it = imported(runtime=runtime, defaults=defaults)
    assert it.lines[0].endswith(ending) and "novel: 1" in it.notes


@pytest.mark.parametrize(
    ("runtime", "defaults", "words"),
    [
        ("vllm", {"enforce_eager": "true", "trust_remote_code": "False"}, "0.8 --enforce-eager"),
        ("vllm", {"served_model_name": ""}, "--gpu-memory-utilization 0.8"),
        ("llama-cpp", {"mmap": True, "webui": False, "flash_attn": True}, " --no-webui --flash-attn on"),
        (
            "atlas",
            {"max_model_len": 9, "novel": 1, "exact_verify": False, "dflash": True, "served_model_name": "x"},
            f"spark serve {SNAPSHOT} --max-seq-len 9 --novel 1 --exact-verify false --dflash --model-name x",
        ),
    ],
)
def test_each_runtime_spells_its_switches_its_own_way(imported, runtime, defaults, words):
    [line] = imported(runtime=runtime, defaults=defaults).lines
    assert line.endswith(words) and "mmap" not in line


@pytest.mark.parametrize(
    ("keys", "model"),
    [
        ({"model": "org/model:small-Q6_K.gguf", "runtime": "llama-cpp"}, "org/model:small-Q6_K"),
        ({"model": "/models/small.gguf", "runtime": "llama-cpp"}, "/models/small.gguf"),
        ({"command": "llama-server -hf {model} --hf-file q4/small.gguf"}, "org/model:small"),
        ({"command": "./serve.sh"}, "org/model"),
        ({"command": "./serve.sh", "distribution_config": {"models": {"enabled": False}}}, None),
    ],
)
def test_the_model(imported, keys, model):
    assert imported(**keys).profile["workloads"]["llm"].get("model") == model


def run_with_an_echo_for_vllm(rank, folder):
    (folder / "vllm").write_text('#!/bin/sh\necho "$NCCL_IB_GID_INDEX $MINE $*"')
    (folder / "vllm").chmod(0o755)
    env = rank.env | {"PATH": f"{folder}:/usr/bin:/bin", "HOME": "/home"}
    return subprocess.run(rank.argv, env=env, capture_output=True, text=True, check=True).stdout.strip()


def test_a_script_stays_a_script_and_each_rank_gets_its_flags_at_the_end(imported, tmp_path):
    it = imported("""
        model: org/model
        container: org/image
        defaults: {tensor_parallel: 2, port: 8100, extra: --a --b}
        command: |
          set -euo pipefail
          export NCCL_IB_GID_INDEX=9 MINE="${HOME:-none}"
          [[ -n $MINE ]] && exec vllm serve {model} --port {port} \\
            -tp {tensor_parallel} {extra}
          # the end
    """)
    head, worker = (run_with_an_echo_for_vllm(rank, tmp_path) for rank in it.ranks)
    shared = f"3 /home serve {SNAPSHOT} --port 8100 -tp 2 --a --b --served-model-name org/model --nnodes 2"
    assert head == f"{shared} --node-rank 0 --master-addr 10.0.0.1 --master-port 29521"
    assert worker == f"{shared} --node-rank 1 --master-addr 10.0.0.1 --master-port 29521 --headless"
    assert "shell script" in it.warnings and "NCCL_IB_GID_INDEX=9" in it.notes
    assert it.profile["workloads"]["llm"]["port"] == 8100


def test_a_script_finds_the_variables_that_its_launcher_set(imported, tmp_path):
    it = imported(
        command="MINE=$SPARKRUN_NUM_NODES$SPARKRUN_CLUSTER_ID vllm serve org/model --host {host}",
        defaults={"host": "$NODE_IP"},
    )
    [rank] = it.ranks
    assert run_with_an_echo_for_vllm(rank, tmp_path) == f"1 serve org/model --host {rank.address}"
    assert "$SPARKRUN_CLUSTER_ID is not set" in it.notes


def test_a_mod_that_leaves_a_process_running_is_pointed_out(imported, tmp_path):
    for name, script in (("loop", "nohup ./loop >log 2>&1 &\n"), ("patch", "true &&\n  true # &\n")):
        (tmp_path / "mods" / name).mkdir(parents=True)
        (tmp_path / "mods" / name / "run.sh").write_text(script)
    it = imported(mods=["loop", "@eugr/mods/patch", "../mods/absent"])
    assert "any process that the mod loop starts ends" in it.notes and "mod patch" not in it.notes
    mods = [f"{tmp_path}/mods/loop", f"{tmp_path}/mods/patch", "../mods/absent"]
    assert it.profile["workloads"]["llm"]["build"]["mods"] == mods


def test_hooks_and_eugrs_variables_come_before_the_engine(imported, tmp_path):
    it = imported(
        recipe_version="1",
        command="vllm serve org/model",
        defaults={"word": "it's"},
        env={"MINE": "$HOME/x"},
        pre_exec=['echo "{word} first"; exit 0', {"copy": "./files"}],
        post_commands="touch done",
    )
    assert run_with_an_echo_for_vllm(it.ranks[0], tmp_path).startswith(
        f"it's first\n /home/x serve {SNAPSHOT}"
    )
    assert all(text in it.warnings for text in ("it's first", "./files", "touch done", "MINE"))


def test_pins_are_dropped_and_all_else_is_carried_or_named(imported):
    it = imported(
        command="vllm serve {model} -tp 2 --runner pooling --chat-template /cache/huggingface/t.jinja",
        env={"NCCL_IB_GID_INDEX": 9, "GLOO_SOCKET_IFNAME": "eth9", "HF_HOME": "/x", "HF_TOKEN": "hf_secret"},
        executor_config={
            "privileged": True,
            "cap_add": "SYS_NICE",
            "shm_size": "8g",
            "user": "1000:1000",
            "ipc": None,
            "volumes": ["/data:/in:ro"],
            "restart_policy": "always",
            "network": "host",
            "entrypoint": "",
        },
        readiness={"port_timeout_s": 7200, "inference_prompt": "Hi"},
        defaults={"hf_token": "hf_secret"},
        build_args=["--tf5"],
        invented={"a": 1},
    )
    assert (it.env["NCCL_IB_GID_INDEX"], it.env["GLOO_SOCKET_IFNAME"]) == ("3", "enp1s0f0np0")
    for option in (
        "--privileged",
        "--cap-add SYS_NICE",
        "--shm-size 8g",
        "--user 1000:1000",
        "-v /data:/in:ro",
    ):
        assert option in it.docker
    assert "-v /home/ops/.cache/huggingface:/cache/huggingface" in it.docker
    assert all(text in it.warnings for text in ("--privileged", "SYS_NICE", "/data", "HF_TOKEN"))
    named = ("GID_INDEX=9", "eth9", "HF_HOME", "restart_policy", "inference_prompt", "build_args", "invented")
    assert all(text in it.notes for text in named) and "hf_secret" not in it.notes + it.warnings
    workload = it.profile["workloads"]["llm"]
    assert (workload["ready"], workload["timeouts"]) == ({"http": "/health"}, {"start": "7200s"})


def test_includes_merge_and_overrides_are_settled_for_a_spark(imported, tmp_path):
    (tmp_path / "base.yml").write_text(
        textwrap.dedent("""
        model: org/model
        container: org/base
        mods: [mods/gone]
        defaults: {tensor_parallel: 2, a: 1, b: 1, c: 1, d: {x: 1}}
        env: {KEPT: 1, DELETED: 1}
        overrides:
          - {when: {nodes: {gte: 2}, arch: sm_121a}, defaults: {a: 2, b: 2}}
          - {when: {tp: [1, 4]}, defaults: {c: 9}}
        command: vllm serve {model} -tp {tensor_parallel} --all "{a} {b} {c} {d}"
    """)
    )
    it = imported("""
        include: base
        mods: []
        defaults: {d: {y: 2}}
        env: {DELETED: null}
        env: {DELETED: null, TWICE: 2}
        overrides:
          - {when: {config: {a: 1}}, defaults: {b: 3}, container: org/other}
          - {when: {weather: fine}, env: {NEVER: 1}}
    """)
    assert it.ranks[0].argv[-1] == "2 3 1 {'y': 2}"
    assert it.profile["workloads"]["llm"]["build"] == {"image": "org/other"}
    assert {"KEPT", "DELETED", "TWICE", "NEVER"} & it.env.keys() == {"KEPT", "TWICE"}
    assert "`weather` cannot be decided" in it.notes and '"env" is set twice' in it.notes


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("include: it", "it.yaml:1: include: goes in a circle"),
        ("include: '@far/base'", 'no "base" beside this file'),
        ("workloads: {}", "it is a profile already"),
        ("model: a/b\nmin_nodes: two", "it.yaml:2: min_nodes: expected a whole number"),
        ("model: a/b\ndefaults: [a]", "it.yaml:2: defaults: expected"),
        (
            "model: a/b\ncommand: vllm serve a/b --x 'y",
            "it.yaml:2: command: has a quote that is never closed",
        ),
        ("model: a/b\ncommand: vllm serve a/b --x “y z”", "it.yaml:2: command: has a curly quote"),
        ("model: a/b\nruntime: novel", 'does not know how "novel" is started'),
        (
            "model: a/b\ncommand: vllm serve a/b -tp 99",
            "would not load: workloads.llm.nodes: expected a count",
        ),
    ],
)
def test_a_recipe_that_cannot_work_is_refused_with_its_cause(imported, tmp_path, text, error):
    assert error in imported(text).error
    assert not list(tmp_path.glob("home/profiles/*"))


@pytest.mark.parametrize(
    ("arguments", "is_warned"),
    [
        ("vllm serve {model} --gpu-memory-utilization {share}", True),
        ("cd /x && vllm serve {model} --device-memory-utilization={share}", True),
        ("vllm serve {model} --gpu-memory-utilization-gb 108", True),
        ("vllm serve {model} --gpu-memory-utilization 0.85", False),
        ("sglang serve --model-path {model} --mem-fraction-static 0.97", True),
        ("sglang serve --model-path {model} --mem-fraction-static {share}", False),
    ],
)
def test_a_recipe_that_would_meet_the_guard_is_warned_of_with_both_ways_out(imported, arguments, is_warned):
    it = imported(command=arguments, defaults={"share": 0.9})
    assert ("lower the fraction, or put `guard: {act: 1GiB}`" in it.warnings) == is_warned
    assert "/root/.cache/vllm" not in it.docker
