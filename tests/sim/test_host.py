import json
import os

import pytest

from tests.sim.driving import Engine, memory_gib, run
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stand_ins

DROP = 'echo 3 | sudo -n tee "$SPARKCTL_HOST_ROOT/proc/sys/vm/drop_caches"'


def test_a_moved_gid_leaves_holes_that_cannot_be_read(pair):
    spark = pair["spark-a"]
    spark.inject("gid", index=6, hca="rocep1s0f0")
    moved, other = (spark.root / f"sys/class/infiniband/{hca}/ports/1" for hca in spark.fabric_addresses)
    assert (
        (moved / "gid_attrs/types/6").read_text() == (other / "gid_attrs/types/3").read_text() == "RoCE v2\n"
    )
    assert ":ffff:7f" in (moved / "gids/6").read_text()
    with pytest.raises(OSError):
        (moved / "gid_attrs/types/3").read_text()


def test_sudo_drops_the_cache_and_does_nothing_else(pair, tmp_path):
    spark = pair["spark-a"]
    spark.inject("page-cache")
    spark.inject("no-sudo")
    assert run(spark, DROP).stderr == "sudo: a password is required\n"
    assert memory_gib(spark, "MemFree") < 1
    spark.fix("no-sudo")
    assert run(spark, DROP).returncode == 0
    assert memory_gib(spark, "MemFree") > 100
    assert run(spark, f"echo 3 | sudo -n tee {tmp_path}/outside").returncode == 1
    assert not (tmp_path / "outside").exists()


def test_evicting_the_weights_empties_the_cache(pair):
    spark = pair["spark-a"]
    if "tmpfs" in run(spark, "stat -f -c %T .").stdout:
        pytest.skip("nothing can be evicted from tmpfs")
    spark.inject("page-cache")
    with (spark.home / "models/small.gguf").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    wait_until(lambda: memory_gib(spark, "MemFree") > 100)


def test_a_stuck_clock_shows_only_under_load(pair):
    spark = pair["spark-a"]
    query = "nvidia-smi --query-gpu=pstate,clocks.sm,memory.total --format=csv,noheader,nounits"
    spark.inject("stuck-clock")
    assert run(spark, query).stdout == "P8, 208, [N/A]\n"
    Engine(spark, f"llama-server -m models/small.gguf --host {spark.address}").ready()
    assert run(spark, query).stdout == "P0, 507, [N/A]\n"


def test_ping_follows_the_cables_and_the_mtu(pair):
    near, far = pair.sparks
    ping = f"ping -c 1 -W 1 -M do -s 8972 -I {{}} {far.fabric_addresses['rocep1s0f0']}"
    assert run(near, ping.format("enp1s0f0np0")).returncode == 0
    assert run(near, ping.format("enP2p1s0f0np0")).returncode == 1
    far.inject("mtu", value=1500)
    assert run(near, ping.format("enp1s0f0np0")).returncode == 1
    links = {link["ifname"]: link for link in json.loads(run(far, "ip -j addr").stdout)}
    assert links["enp1s0f0np0"]["mtu"] == 1500


def test_an_orphan_keeps_the_memory_of_a_killed_rank(pair):
    spark = pair["spark-a"]
    spark.inject("orphan")
    Engine(spark, f"llama-server -m models/small.gguf --host {spark.address}").ready()
    spark.inject("kill-rank")
    (orphan,) = spark.running()
    assert memory_gib(spark, "MemAvailable") < 100
    os.kill(orphan["pid"], 9)
    wait_until(lambda: memory_gib(spark, "MemAvailable") > 110)
