"""The checks of a launch as its ranks will see it, on invented facts."""

from dataclasses import replace

import pytest

from sparkctl.checks import CHECKS, run_checks
from sparkctl.checks.input import CheckInput, Tried
from sparkctl.checks.rails import hops_of
from sparkctl.checks.tcp import ways_of
from sparkctl.plan.needs import needs_of
from sparkctl.plan.trials import cache_of, trials_of, trust_store_of
from sparkctl.policy import firewall
from sparkctl.wire.artifacts import Artifact, ModelConfig
from sparkctl.wire.system import Blocked, Cache, Core, Docker, KernelLog, Outcome, PingResult, Signer
from tests.support.facts import A0, A1, B0, B1, GIB, facts, named, system

MODEL = Artifact("/home/ops/m", "m0", 100 * GIB, ("/home/ops/m/model.safetensors",), ("/home/ops/m",))
DROPPED = Blocked("ufw", "enp1s0f0np0", "10.0.0.1", 29521, time=5000.0, count=3)
MESH = [{A0: {3: f"10.0.{n}.1/24"}, A1: {3: f"10.0.{(n + 1) % 3}.2/24"}} for n in range(3)]


@pytest.fixture
def survey_of(release_of):
    def made(workload, nodes=2, model=MODEL, build=None, rails=None, **of_the_system):
        groups = release_of(f"workloads: {{llm: {{model: ~/m, nodes: {nodes}, {workload}}}}}").groups()
        hosts = []
        for rank in range(nodes):
            own = facts(rank + 1, rails and rails[rank], system=system(**of_the_system))
            login = replace(own.login, uid=1000, gid=1000, processor="aarch64")
            needs = needs_of(groups[0].workload, rank, login)
            found = {need.key: Artifact(need.name, "b0") for need in needs.all}
            found[needs.build.key] = replace(found[needs.build.key], **build or {})
            found |= {needs.model.key: model} if needs.model else {}
            hosts.append(replace(own, login=login, artifacts=found))
        pairs = named(*hosts)
        return CheckInput(
            "id", [node for node, _ in pairs], {node.name: own for node, own in pairs}, groups=groups
        )

    return made


def problems(survey, check, **changes):
    findings = run_checks(replace(survey, **changes), CHECKS.keys() - {check})
    return {one.node: f"{one.level}: {one.message}; {one.remedy}" for one in findings if one.level != "ok"}


@pytest.mark.parametrize(
    ("workload", "nodes", "config", "words"),
    [
        ("engine: vllm", 3, (64, 8, 80), ["64 attention heads", "`nodes: 2`", "--pipeline-parallel-size 3"]),
        ("engine: sglang", 3, (48, 8, 80), ["8 KV heads"]),
        ("engine: vllm", 4, (28, 6, 3), ["6 KV heads", "if it fits on that many"]),
        ("engine: vllm, args: [-pp, 4]", 4, (64, 8, 3), ["3 layers", "take the parallel sizes out"]),
        ("engine: vllm, command: {shell: vllm serve m -tp 3}", 3, (64, 8, 80), ["among 3 ranks"]),
        ("engine: vllm", 4, (64, 2, 80), None),
        ("engine: vllm, args: [--pipeline-parallel-size, 3]", 3, (64, 8, 80), None),
        ("engine: vllm, args: [--data-parallel-size, 3]", 3, (64, 8, 80), None),
        ("engine: sglang, args: [--enable-dp-attention, --dp-size, 3]", 3, (64, 8, 80), None),
        ("engine: vllm", 3, (), None),
    ],
)
def test_a_split_that_cannot_work(survey_of, workload, nodes, config, words):
    found = problems(survey_of(workload, nodes, replace(MODEL, config=ModelConfig(*config))), "split")
    assert list(found) == ["spark-a"] * bool(words)
    assert all(word in found["spark-a"] and found["spark-a"].startswith("warn") for word in words or ())


@pytest.mark.parametrize(
    ("workload", "processor", "docker", "is_refused"),
    [
        ("build: {image: it}", "amd64", "arm64", True),
        ("build: {image: it}", "amd64", "amd64", False),
        ("build: {image: it}", "amd64", None, False),
        ("build: {binary: /opt/vllm}", "x86_64", "amd64", True),
        ("build: {binary: /opt/vllm}", "aarch64", None, False),
    ],
)
def test_a_build_for_another_processor(survey_of, workload, processor, docker, is_refused):
    survey = survey_of(
        f"engine: vllm, {workload}", 1, build={"processor": processor}, docker=Docker(processor=docker)
    )
    found = problems(survey, "image") | problems(survey, "binary")
    assert [text.startswith("fail") and processor in text for text in found.values()] == [True] * is_refused


def test_a_config_with_a_typing_mistake_is_refused_where_the_engine_reads_it(survey_of):
    model = replace(MODEL, config=ModelConfig(problem="is not valid JSON: line 3"))
    assert (
        "fail: /home/ops/m's config.json is not"
        in problems(survey_of("engine: vllm", 1, model), "model")["spark-a"]
    )
    assert problems(survey_of("engine: flare", 1, model), "model") == {}


@pytest.mark.parametrize(
    ("workload", "beside", "warns"),
    [
        ("engine: vllm", "tokenizer_config.json", True),
        ("engine: sglang", "README.md", True),
        ("engine: vllm", "tokenizer.json", False),
        ("engine: vllm, args: [--tokenizer, org/other]", "README.md", False),
    ],
)
def test_a_missing_tokenizer_warns_where_the_engine_will_look_for_one(survey_of, workload, beside, warns):
    files = (*MODEL.files, "/home/ops/m/config.json", f"/home/ops/m/{beside}")
    found = problems(survey_of(workload, 1, replace(MODEL, files=files, config=ModelConfig(32))), "model")
    assert [text.startswith("warn: /home/ops/m has no tokenizer") for text in found.values()] == [
        True
    ] * warns


def test_a_folder_without_weights_warns(survey_of):
    model = replace(MODEL, size=4096, files=("/home/ops/m/config.json",))
    assert (
        "warn: /home/ops/m holds no weights"
        in problems(survey_of("engine: vllm", 1, model), "model")["spark-a"]
    )


@pytest.mark.parametrize(
    ("workload", "names"),
    [
        ("args: [-sc, {model: org/draft}, --config, ~/serve.yaml]", ["/home/ops/serve.yaml", "org/draft"]),
        ("args: [--speculative-config, {method: mtp}]", []),
        ("build: {image: it}, args: [-sc, {model: /in/image}, --config, /etc/serve.yaml]", []),
        ("build: {image: it}, args: [-sc, {model: org/draft}]", []),
        ("build: {image: it}, docker: {mounts: ['/d:/e']}, args: [-sc, {model: /e/draft}]", ["/d/draft"]),
    ],
)
def test_what_args_name_must_be_there_too(survey_of, workload, names):
    survey = survey_of(f"engine: vllm, {workload}", 1)
    own = survey.facts["spark-a"]
    needs = needs_of(survey.groups[0].workload, 0, own.login)
    gone = {
        need.key: Artifact(error="is missing") for need in (*needs.drafts, *needs.paths) if need.name != "/d"
    }
    survey = replace(survey, facts={"spark-a": replace(own, artifacts=own.artifacts | gone)})

    findings = run_checks(survey, CHECKS.keys() - {"binary", "image", "model"})
    assert [one.message.split()[0].rstrip(",") for one in findings if one.level == "fail"] == names


def test_a_trial_has_the_ranks_access_and_leaves_nothing(survey_of):
    docker = "{user: '7', mounts: ['kernels:/k', '~/m:/inside'], args: [--cidfile, /id, --cap-add, SYS_NICE]}"
    survey = survey_of(
        f"engine: vllm, build: {{image: it}}, docker: {docker}, env: {{PATH: /opt/bin, HF_TOKEN: secret}}"
    )
    placed, own = survey.groups[0].workload, survey.facts["spark-a"]

    container, flags = trials_of(placed, 0, own, pinned=False)

    assert {"--gpus", "7", "/home/ops/m:/inside", "SYS_NICE", "/dev/infiniband"} <= set(container.options)
    assert not {"kernels:/k", "--cidfile", "/id"} & set(container.options)
    assert (container.program, container.words, container.env) == ("vllm", MODEL.files, {"PATH": "/opt/bin"})
    assert (flags.package, flags.words) == ("vllm", ("serve", "--help"))
    mount = needs_of(placed, 0, own.login).paths[0]
    lacking = replace(own, artifacts=own.artifacts | {mount.key: Artifact(error="is missing")})
    assert list(trials_of(placed, 0, lacking, pinned=False)) == []


def test_a_flag_that_the_build_lacks_only_warns(survey_of):
    survey = survey_of("engine: flare, args: [--max-concurency, 2]", 1)
    known = Outcome(flags=("--max-concurrency", "--host", "--port"))
    findings = run_checks(
        replace(survey, tried=[Tried("llm", "spark-a", "flags", known)]), CHECKS.keys() - {"flags"}
    )

    remedies = {one.message.split()[6].rstrip(","): one.remedy for one in findings if one.level == "warn"}
    assert (
        len(remedies) == len(findings) and remedies["--max-concurency"] == "did you mean --max-concurrency?"
    )
    assert "sparkctl adds that flag itself" in remedies["--gpus"] and "--host" not in remedies
    assert problems(survey, "flags", tried=[Tried("llm", "spark-a", "flags", Outcome())]) == {}


@pytest.mark.parametrize(
    ("workload", "name", "level", "command"),
    [
        (
            "engine: vllm",
            "ufw",
            "fail",
            "`sudo ufw allow in on enp1s0f0np0 && sudo ufw allow in on enP2p1s0f0np0`",
        ),
        (
            "engine: vllm",
            "firewalld",
            "fail",
            "--change-interface=enP2p1s0f0np0 && sudo firewall-cmd --reload`",
        ),
        ("engine: vllm", None, "fail", "sudo iptables -I INPUT -i enp1s0f0np0 -j ACCEPT"),
        ("engine: vllm, env: {GLOO_SOCKET_IFNAME: enP7s7}", "ufw", "warn", "ufw allow"),
        ("engine: llama.cpp", "ufw", "warn", "ufw allow"),
    ],
)
def test_tcp_that_does_not_arrive(survey_of, workload, name, level, command):
    survey = survey_of(workload, firewall=name)
    reaches = [
        replace(way, answer="silence" if way.peer == "spark-b" else "accepted") for way in ways_of(survey)
    ]
    [(node, text)] = problems(survey, "tcp", reaches=reaches).items()
    assert node == "spark-b" and text.startswith(f"{level}: TCP from spark-a to 10.0.0.2") and command in text


def test_the_management_network_is_opened_only_to_the_peers(survey_of):
    survey = survey_of("engine: vllm", 3, rails=MESH, firewall="ufw")
    text = problems(survey, "tcp", reaches=[replace(way, answer="silence") for way in ways_of(survey)])[
        "spark-a"
    ]
    assert (
        "`sudo ufw allow in on enP7s7 from 192.0.2.2 && sudo ufw allow in on enP7s7 from 192.0.2.3`" in text
    )


def test_what_a_firewall_logged_counts_until_a_start_has_worked(survey_of):
    survey = survey_of("engine: vllm", kernel_log=KernelLog(blocked=(DROPPED,)))
    assert "3 connections from spark-a to port 29521" in problems(survey, "tcp")["spark-b"]
    assert "spark-b" not in problems(survey, "tcp", last_ready={"spark-b": 6000.0})


@pytest.mark.parametrize(
    ("blocked", "name", "since", "words"),
    [
        (DROPPED, None, 0, "turned away 3"),
        (replace(DROPPED, port=41234), "ufw", 0, "to port 41234"),
        (replace(DROPPED, port=41234), "ufw", 6000, "may keep"),
        (replace(DROPPED, port=firewall.SPARE_PORT), None, 0, None),
        (replace(DROPPED, interface="enP7s7", source="192.0.2.99", port=23), None, 0, None),
    ],
)
def test_whether_a_firewall_is_why_the_ranks_never_met(blocked, name, since, words):
    own = facts(2, system=system(firewall=name, kernel_log=KernelLog(blocked=(blocked,))))
    found = firewall.suspect(own, 29521, since)
    assert found is None if words is None else words in found[0] and "ufw allow in on enp1s0f0np0" in found[1]


@pytest.mark.parametrize(
    ("workload", "core", "signers", "level"),
    [
        ("", Core((2,), "lab"), [Signer("lab", "f")], None),
        ("", Core((2,), "lab", "g"), [Signer("lab", "f")], "fail"),
        ("", Core((2,), "lab"), [], "fail"),
        ("build: {image: it}", Core((2,), "lab"), [], "warn"),
        ("", None, [], "warn"),
        ("", None, [Signer("other", "f")], None),
        ("args: [--dangerously-approve-key, f]", Core((2,), "lab"), [], None),
    ],
)
def test_a_key_that_nobody_approved(survey_of, workload, core, signers, level):
    survey = survey_of(
        f"engine: flare, {workload}", trusted={"/home/ops/.config/flare/trust.toml": tuple(signers)}
    )
    found = problems(survey, "flare", tried=[Tried("llm", "spark-a", "core", Outcome(core=core))])

    assert [text[:4] for text in found.values()] == [level] * 2 * bool(level)
    for text in found.values():
        assert text.count("--stage-only`") == text.count("--rendezvous 10.0.0.1:29801") == 2


def test_a_core_for_another_number_of_ranks(survey_of):
    survey = survey_of("engine: flare, args: [--trust-store, ~/keys]")
    found = problems(survey, "flare", tried=[Tried("llm", "spark-a", "core", Outcome(core=Core((4,))))])
    assert found["spark-a"].startswith("fail: the core is prepared for 4 rank(s), and llm has 2")
    assert trust_store_of(survey.groups[0].workload, 1, facts().login) == "/home/ops/keys"


@pytest.mark.parametrize(
    ("engine", "free", "used", "is_short"),
    [
        ("flare", 40, {}, True),
        ("flare", 60, {}, False),
        ("flare", 20, {"/home/ops/.cache/flare": 50}, False),
        ("llama.cpp", 20, {"/caches/m0/key/llama.cpp": 50}, False),
        ("llama.cpp", 20, {"/caches/other/key/llama.cpp": 50}, True),
    ],
)
def test_room_for_a_workers_share(survey_of, engine, free, used, is_short):
    folder = cache_of(survey_of(f"engine: {engine}").groups[0].workload, 1, facts().login)
    cache = Cache(free * GIB, {path: size * GIB for path, size in used.items()})
    found = problems(survey_of(f"engine: {engine}", caches={folder: cache}), "disk")
    assert ["about 50.0 GiB" in text for text in found.values()] == [True] * is_short


@pytest.mark.parametrize(
    ("version", "rails", "warns"),
    [("2.30.4-1", MESH, True), ("2.30.7", MESH, False), ("2.27.7", None, False)],
)
def test_an_old_nccl_on_a_mesh(survey_of, version, rails, warns):
    survey = survey_of(
        "engine: vllm, build: {image: it}", 3, build={"env": (f"NCCL_VERSION={version}",)}, rails=rails
    )
    assert ["before 2.30.7" in text for text in problems(survey, "roce").values()] == [True] * 3 * warns


def test_rails_that_share_a_subnet_are_paired_by_place_or_by_who_answers(survey_of):
    rails = [{hca: {3: f"10.0.0.{n}{k}/24"} for k, hca in enumerate((A0, B0, A1, B1))} for n in (1, 2)]
    hops = hops_of(survey_of("engine: vllm", rails=rails))
    assert len(hops) == 8 and all(hop.far.hca == hop.rail.hca for hop in hops)

    first = hops[0]
    assert [other.address for other in first.path.others] == ["10.0.0.22", "10.0.0.21", "10.0.0.23"]
    crossed = survey_of(
        "engine: vllm", rails=rails, echoes=(PingResult(first.path, "whole", instead="10.0.0.22"),)
    )
    assert hops_of(crossed)[0].far.hca == A1 and problems(crossed, "roce") == {}
