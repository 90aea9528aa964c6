import json
import re

import pytest

from sparkctl.config.files import load_cluster, load_profile, profile_files
from sparkctl.errors import ConfigError
from sparkctl.plan.catalog import check_files
from sparkctl.plan.release import Release
from tests.support.texts import PLAIN, llm


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (llm("prot: 1"), 'it.yaml:5: workloads.llm.prot: unknown key; did you mean "port"?'),
        (llm("memory: {reserv: 1G}"), 'workloads.llm.memory.reserv: unknown key; did you mean "reserve"?'),
        (llm("head: {arg: []}"), 'workloads.llm.head.arg: unknown key; did you mean "args"?'),
        (
            llm("memory: {reserve: 28}"),
            "it.yaml:5: workloads.llm.memory.reserve: expected a size with its unit",
        ),
        (
            llm("timeouts: {start: 1:30}"),
            'expected a time with its unit, such as 90s, 15m or 1h30m, not "1:30"',
        ),
        (llm("port: http"), 'port: expected a whole number, not "http"'),
        (llm("port: 70000"), "port: must be at most 65535, not 70000"),
        (llm("nodes: 0"), "nodes: expected a count from 1 to 16, not 0"),
        (llm("nodes: [spark-a, spark-a]"), 'nodes[1]: "spark-a" is listed twice'),
        (llm("class: brust"), 'did you mean "burst"?'),
        (llm("env: [A=1]"), "env: expected `key: value` lines, not a list"),
        (llm("env: {A: {b: 1}}"), "env.A: expected text (put JSON in quotes) or {file: PATH}"),
        (llm("env: {NCCL_IB_GID_INDEX: ''}"), 'expected an index or -1, not ""'),
        (llm("args: ['${rnak}']"), 'args[0]: ${rnak} is not a placeholder; did you mean "rank"?'),
        (llm("args: ['${HOME}']"), 'write "$${HOME}"'),
        (llm("args: [--port, ${port}]"), "a placeholder inside [...] or {...} needs quotes"),
        (llm('args: --a "b'), "no closing quotation"),
        (llm("args: [a, null]"), "args[1]: this item is empty or null"),
        (llm("command: a | b"), "needs a shell"),
        (llm("args: --a b > log 2>&1 &"), "has `>`, which needs a shell"),
        (llm("args: docker run image"), 'args[0]: "docker" is neither a flag nor a model'),
        (llm("nodes: 2\n    args: --node-rank 0"), "gives every rank the same --node-rank"),
        (llm("nodes: 2\n    args: -tp 4"), "more GPUs than the 2 that its nodes have"),
        (llm("args: [--key, '${api_key_file}']"), "so it needs `api_key_file`"),
        ("extends: deepseek-tp4\nworkloads: {deepseek: {api_key_file: k}}", "cannot be handed to a command"),
        (
            "extends: qwen-tp2\nworkloads: {qwne: {port: 1}}",
            'to change another workload, did you mean "qwen"?',
        ),
        ("extends: qwen-tp2\nqwen: {port: 1}", 'did you mean "workloads.qwen"?'),
        (llm("command: {shel: a}"), "command"),
        (llm("host: spark-a"), "expected an IP address to bind"),
        (llm("model: again"), 'it.yaml:5: "model" is already set on line 4'),
        (llm("build: {binary: a, image: b}"), "has both `binary` and `image`"),
        (llm("docker: {args: [--rm]}"), "would hide the rank's log"),
        (llm("ready: {log: '('}"), "is not a regular expression"),
        (llm("requires: {driver: newest}"), "expected a comparison"),
        (
            "workloads:\n  llm:\n    engine: vlm\n",
            'it.yaml:3: workloads.llm.engine: "vlm" is not known; did you mean',
        ),
        ("workloads:\n  llm: {engine: vllm}\n", "it.yaml:2: workloads.llm: `model` is missing"),
        ("workloads:\n  a b: {engine: vllm}\n", '"a b" cannot be a name'),
        (PLAIN + "  two: {engine: flare, model: m}\n", "llm already uses port 8000 on spark-a"),
        ("version: 2\n", "upgrade sparkctl"),
        ("- a\n", "expected `key: value` lines at the top"),
        ("extends: qwen-tp\n", 'it.yaml:1: extends: no profile "qwen-tp"; did you mean "qwen-tp2"?'),
        ("extends: it\n", "goes in a circle"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_mistake_is_named_with_its_place(release_of, text, expected):
    with pytest.raises(ConfigError) as raised:
        release_of(text)
    assert expected in str(raised.value)


def test_a_pasted_line_loses_its_comments_and_keeps_its_quoted_text(release_of):
    text = llm("args: |\n      --a 3  # it's faster\n      --b '# >' c#d \"|\"")
    assert release_of(text).workloads[0].settings.args == ("--a", "3", "--b", "# >", "c#d", "|")


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (llm("memory: {reserve: 28M}"), "llm: memory.reserve is only 28MiB"),
        (llm("args: [--max-model-len 4096]"), "is a comma missing?"),
        ("guard: {act: 9G}\n" + PLAIN, "it leaves 8.0 GiB, and the memory guard stops it below 9.0 GiB"),
        (PLAIN.replace("vllm", "flare"), "without --offline"),
        (llm("args:\n    - --seed: 7"), '"--seed:" in `args` is sent as JSON'),
        (llm("env: {A: 'b\xa0c'}"), "`env.A` holds a no-break space (U+00A0)"),
        (llm("args: [--a, '{“b”: 1}']"), "`args` holds JSON with curly quotes"),
    ],
)
def test_what_is_probably_not_meant_is_pointed_out(home, text, doubt):
    (home.config / "profiles/it.yaml").write_text(text)
    ((note,),) = [result["notes"] for result in check_files(home, ["it"])]
    assert doubt in note


def test_scalars_arrive_as_typed(release_of):
    text = llm("args: [-x, on, no, 0755, 580.10, 1:30, 1e3, {a: 1, b: '1', c: true, d: no, e: null}]")
    assert release_of(text).workloads[0].settings.args == (
        *("-x", "on", "no", "0755", "580.10", "1:30", "1e3"),
        {"a": 1, "b": "1", "c": True, "d": "no", "e": None},
    )


def test_extends_merges_mappings_replaces_lists_and_deletes_on_null(release_of):
    (workload,) = release_of(
        "extends: [left, right]\nworkloads: {llm: {env: {GONE: null}}, other: null}",
        "workloads.llm.env.SET=3",
        root=llm("env: {KEPT: 1, GONE: 1, LEFT: old}") + "  other: {engine: command, command: [a]}\n",
        left="extends: root\nworkloads: {llm: {args: [--a, b], env: {LEFT: new}}}",
        right="extends: root\nworkloads: {llm: {args: [--c]}}",
    ).workloads
    assert workload.settings.env == {"KEPT": "1", "LEFT": "new", "SET": "3"}
    assert workload.settings.args == ("--c",)


def test_an_error_points_at_the_file_or_the_option_that_made_it(release_of):
    with pytest.raises(ConfigError, match=r"parent\.yaml:5: workloads\.llm\.port"):
        release_of("extends: parent\nworkloads: {llm: {nodes: 2}}", parent=llm("port: x"))
    with pytest.raises(ConfigError, match=r"^--set workloads\.llm\.port: "):
        release_of(PLAIN, "workloads.llm.port=x")


def test_a_users_profile_shadows_and_may_extend_the_shipped_one(release_of):
    (qwen,) = release_of(
        "extends: qwen-tp2", **{"qwen-tp2": "extends: qwen-tp2\nvars: {drafts: 1}"}
    ).workloads
    assert (qwen.vars, qwen.settings.engine) == ({"drafts": "1"}, "flare")


@pytest.mark.parametrize(
    ("setting", "relaunches"),
    [
        ("workloads.llm.args=[--other]", True),
        ("workloads.llm.nodes=[spark-b]", True),
        ("workloads.llm.memory.reserve=1G", True),
        ("workloads.llm.memory.needs=1G", False),
        ("workloads.llm.nodes=[spark-a]", False),
        ("workloads.llm.timeouts.stop=1s", False),
        ("workloads.llm.api.aliases=[a]", False),
        ("workloads.llm.expect.kv_tokens=5", False),
        ("vars.used=2", True),
        ("vars.unused=2", False),
    ],
)
def test_what_makes_a_workload_another(release_of, setting, relaunches):
    text = "vars: {used: 1, unused: 1}\n" + llm("env: {A: '${vars.used}'}")
    assert (
        release_of(text, setting).workloads[0].identity != release_of(text).workloads[0].identity
    ) == relaunches


def test_a_stored_release_reads_back_the_same(release_of):
    release = release_of(
        llm(
            "args: [{a: [1, '2', null]}, x]\n    env: {K: {file: k}}\n    workers: {command: {shell: a}}\n    nodes: 2"
        )
    )
    again = Release.model_validate(json.loads(release.model_dump_json()))
    assert again.model_dump() == release.model_dump()
    assert again.workloads[0].identity == release.workloads[0].identity


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nodes: [a, ops@b.local, 'ssh://ops@10.0.0.3:2222', {ssh: d}]", ("a", "b.local", "10.0.0.3", "d")),
        ("nodes: []", "nodes: cannot be empty"),
        ("node: [a]", 'cluster.yaml:1: node: unknown key; did you mean "nodes"?'),
        (
            "nodes:\n- a\n- {name: b, clock_cap: 1}",
            'cluster.yaml:3: nodes[1].clock_cap: unknown key; did you mean "c',
        ),
        ("nodes: [a, {name: b, ssh: a}]", "is the same machine as a"),
        ("nodes: [{name: a, ssh: -oProxyCommand=x}]", "without options"),
        ("nodes: [a]\nssh_config: absent", "cluster.yaml:2: ssh_config: there is no file"),
    ],
)
def test_the_cluster_file(home, text, expected):
    home.cluster_file.write_text(text)
    if isinstance(expected, tuple):
        assert load_cluster(home).names == expected
    else:
        with pytest.raises(ConfigError, match=re.escape(expected)):
            load_cluster(home)


def test_every_shipped_profile_is_sound(home):
    results = check_files(home, [])
    assert len(results) == len(profile_files(home)) > 5
    assert [result for result in results if result["error"]] == []


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("extends: [gpt-oss, comfy]", "Combines gpt-oss and comfy"),
        ("extends: [gpt-oss, comfy]\ndescription: Mine", "Mine"),
        ("extends: [gpt-oss]", "gpt-oss-120b on llama.cpp, on one Spark"),
    ],
)
def test_a_profile_with_several_parents_is_not_described_as_its_last_one(home, release_of, text, description):
    release_of(text)
    assert load_profile(home, "it").settings.description == description


@pytest.mark.parametrize(("typed", "meant"), [(">=3M", ">=3000000"), ("2.93M", ">=2930000")])
def test_expected_kv_tokens_are_written_as_top_writes_them(release_of, typed, meant):
    release = release_of(
        f"workloads: {{llm: {{engine: vllm, model: ~/m, expect: {{kv_tokens: '{typed}'}}}}}}"
    )
    assert release.workloads[0].settings.expect.kv_tokens == meant
