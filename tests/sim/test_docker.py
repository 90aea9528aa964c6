import json

import pytest

from sparkctl.sim.standins.marks import is_alive
from tests.sim.driving import NCCL, chat, run, vllm_arguments
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stand_ins

IMAGE = "ghcr.io/jmni-labs/qwen38-spark-vllm:kk1007-csf"
RUN = "docker run -d --pull never --name rank --label owner=test --init --network=host"
GRANTS = {
    "gpu": "--gpus all",
    "rdma": "--device /dev/infiniband",
    "memlock": "--ulimit memlock=-1:-1",
    "model": '-v "$HOME/models/small:/model:ro"',
}
ENV = " ".join(f"-e {name}={value}" for name, value in NCCL.items())


@pytest.fixture(autouse=True)
def _no_containers_left(pair):
    yield
    for spark in pair.sparks:
        run(spark, "docker rm -f rank")


def start_vllm(sim, without=None):
    grants = " ".join(flag for name, flag in GRANTS.items() if name != without)
    for rank, spark in enumerate(sim.sparks):
        engine = f"-m vllm.entrypoints.cli.main {vllm_arguments(sim, rank, '/model')}"
        started = run(spark, f"{RUN} {grants} {ENV} --entrypoint /usr/bin/python3 {IMAGE} {engine}")
        assert started.returncode == 0, started.stderr


def test_an_engine_in_a_container_serves_until_it_is_removed(pair):
    head = pair["spark-a"]
    start_vllm(pair)
    wait_until(lambda: "startup complete" in run(head, "docker logs rank").stdout)
    assert chat(head, 8000)[0] == 200
    start = head.record("start")[-1]
    assert (start["container"], start["argv"][:2]) == ("rank", ["/usr/bin/python3", "-m"])
    assert run(head, "docker ps --filter label=owner=test --format '{{.Names}}'").stdout == "rank\n"
    assert "Conflict" in run(head, f"{RUN} {IMAGE} true").stderr
    assert run(head, "docker rm -f rank").returncode == 0
    assert head.running() == head.containers() == []


@pytest.mark.parametrize(
    ("without", "message"),
    [
        ("gpu", "CUDA driver version is insufficient"),
        ("rdma", "Failed to initialize any NET plugin"),
        ("memlock", "ibv_reg_mr_iova2 failed"),
        ("model", "'/model'"),
    ],
)
def test_a_container_has_only_what_it_was_given(pair, without, message):
    start_vllm(pair, without)
    assert message in run(pair["spark-a"], "docker logs -f rank").stdout
    assert run(pair["spark-a"], "docker wait rank").stdout == "1\n"


def test_the_boot_script_is_configured_by_environment(start_sim):
    sim = start_sim(4)
    grants = '--gpus all --privileged --ulimit memlock=-1 -v "$HOME/models:/models"'
    settings = f"-e NNODES=4 -e TP_SIZE=4 -e DIST_INIT_ADDR={sim.sparks[0].address}:20000 -e API_KEY"
    for rank, spark in enumerate(sim.sparks):
        run(
            spark,
            f"API_KEY=secret {RUN} {grants} {ENV} {settings} -e NODE_RANK={rank} dsv41-4x-spark:local run",
        )
    wait_until(lambda: sim.sparks[0].record("ready"))
    assert [chat(sim.sparks[0], 8888, key=key)[0] for key in ("", "secret")] == [401, 200]


def test_a_containers_other_processes_end_with_its_main_one(pair):
    spark = pair["spark-a"]
    run(spark, f"{RUN} --entrypoint sh {IMAGE} -c 'setsid sleep 600 & echo $!; exit 3'")
    assert run(spark, "docker wait rank").stdout == "3\n"
    assert not is_alive(int(run(spark, "docker logs rank").stdout))


def test_unknown_flags_and_images_are_refused_and_a_tag_can_move(pair):
    spark = pair["spark-a"]
    assert run(spark, f"{RUN} --gpu all {IMAGE} true").returncode == 125
    assert "No such image" in run(spark, "docker image inspect nothing:1").stderr
    (before,) = json.loads(run(spark, f"docker image inspect {IMAGE}").stdout)
    spark.inject("retag", image=IMAGE)
    after, kept = json.loads(run(spark, f"docker image inspect {IMAGE} {before['Id']}").stdout)
    assert after["RootFS"] != before["RootFS"] == kept["RootFS"]
