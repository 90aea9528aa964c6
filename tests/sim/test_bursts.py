"""The stand-ins for ComfyUI, Ollama, jobs and services, and the faults of memory and time."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sim.driving import Engine, available, chat, flare, get, http, loopback, memory_gib, render, run
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stand_ins

COMFY = "sh -c 'cd ComfyUI && exec .venv/bin/python main.py --listen {} --port 8188'"
POWER = "nvidia-smi --query-gpu=utilization.gpu,power.draw --format=csv,noheader,nounits"


def comfy(spark):
    Engine(spark, COMFY.format(loopback(spark))).ready()
    return f"http://{loopback(spark)}:8188"


def test_comfyui_frees_its_models_only_between_renders(pair):
    spark, url = pair["spark-a"], comfy(pair["spark-a"])
    comfy(pair["spark-b"])  # on the same port
    idle, done = available(spark), spark.home / "render done"
    first = render(url, gib=10, until=str(done))
    wait_until(lambda: available(spark) == idle - 10)
    http(f"{url}/free", {"unload_models": True, "free_memory": True})
    assert get(f"{url}/queue")["queue_running"][0][1] == first
    assert get(f"{url}/history/{first}") == {}
    assert available(spark) == idle - 10
    done.touch()
    wait_until(lambda: available(spark) == idle)
    assert get(f"{url}/api/history/{first}")[first]["status"]["status_str"] == "success"
    assert http(f"{url}/prompt", {"prompt": {"1": {"class_type": "KSampler"}}})[0] == 400


def test_an_interrupt_starts_the_next_render(pair):
    url = comfy(pair["spark-a"])
    first, second = render(url, gib_per_second=0.1), render(url, seconds=600)
    wait_until(lambda: get(f"{url}/queue")["queue_running"])
    assert get(f"{url}/prompt")["exec_info"]["queue_remaining"] == 2
    http(f"{url}/interrupt", {"prompt_id": first})
    wait_until(lambda: [item[1] for item in get(f"{url}/queue")["queue_running"]] == [second])
    assert get(f"{url}/history")[first]["status"]["status_str"] == "error"


def test_comfyui_needs_its_folder_and_knows_its_flags(pair):
    spark = pair["spark-a"]
    assert "can't open file" in run(spark, "ComfyUI/.venv/bin/python main.py").stderr
    assert "unrecognized" in run(spark, "cd ComfyUI && .venv/bin/python main.py --host x").stderr


def test_ollama_is_a_system_unit_that_loads_on_first_use(pair):
    spark = pair["spark-a"]
    idle, url = available(spark), f"http://{loopback(spark)}:11434"
    assert "authentication required" in run(spark, "systemctl start ollama").stderr
    assert run(spark, "sudo -n systemctl start ollama && systemctl is-active ollama").stdout == "active\n"
    assert http(f"{url}/api/generate", {"model": "other", "prompt": "Hello"})[0] == 404
    http(f"{url}/api/generate", {"model": "small", "prompt": "Hello"})
    assert [model["name"] for model in get(f"{url}/api/ps")["models"]] == ["small:latest"]
    assert available(spark) == idle - 8
    http(f"{url}/api/generate", {"model": "small", "keep_alive": 0})
    assert available(spark) == idle
    assert run(spark, "sudo -n systemctl stop ollama.service").returncode == 0
    assert not spark.running()


def test_jobs_take_their_memory_and_leave(pair):
    spark = pair["spark-b"]
    ltx = "LTX-2/.venv/bin/python -m ltx_pipelines.distilled --output-path clip.mp4 --prompt"
    assert run(spark, f"{ltx} 'this will fail'").returncode == 1
    assert not (spark.home / "clip.mp4").exists()
    assert run(spark, f"{ltx} 'a boat' && gpu-job --gib 3").returncode == 0
    assert (spark.home / "clip.mp4").read_text().endswith("a boat")
    assert [(entry["engine"], entry["code"]) for entry in spark.record("exit")][-3:] == [
        ("ltx", 1),
        ("ltx", 0),
        ("gpu-job", 0),
    ]
    Engine(spark, "gpu-job --gib 1 --gib-per-second 1000")
    wait_until(lambda: spark.record("exhausted"))
    assert available(spark) == 0


def test_a_stopped_container_starts_again(pair):
    spark = pair["spark-a"]
    run(spark, "docker run -d --network host --name mine --entrypoint sleep lmsysorg/sglang:latest 600")
    assert run(spark, "docker stop mine && docker start mine").stdout == "mine\nmine\n"
    assert [container["running"] for container in spark.containers()] == [True]
    run(spark, "docker rm -f mine")


def test_the_kernels_reserve_hides_memory_until_a_reboot(pair):
    spark = pair["spark-a"]
    idle, vm = available(spark), '"$SPARKCTL_HOST_ROOT/proc/sys/vm"'
    run(spark, f"echo 3 | sudo -n tee {vm}/drop_caches; echo 4194304 | sudo -n tee {vm}/min_free_kbytes")
    assert idle - available(spark) == pytest.approx(6.2, abs=0.05)
    spark.inject("memory", available=17, free=5)
    assert (available(spark), memory_gib(spark, "MemFree")) == pytest.approx((17, 5), abs=0.01)
    spark.inject("reboot")
    assert available(spark) == idle


def test_late_memory_can_be_held(pair):
    spark = pair["spark-a"]
    idle = available(spark)
    spark.inject("late-memory", seconds=0, hold=1)
    run(spark, "gpu-job --gib 30")
    assert not spark.running()
    assert available(spark) == idle - 30
    spark.fix("late-memory")
    assert available(spark) == idle


@pytest.mark.parametrize(
    ("fault", "advancing", "power"),
    [
        ("slow-answer", {"generated"}, "46.20"),
        ("long-prefill", {"prefill"}, "46.20"),
        ("hang-rank", set(), "20.40"),
    ],
)
def test_an_open_request_shows_in_the_counters_and_the_power(pair, fault, advancing, power):
    def metric(name):
        return float(re.search(rf"flare_{name}\w* (\S+)", http(f"http://{head.address}:8000/metrics")[1])[1])

    head = pair["spark-a"]
    for engine in [flare(pair, 0), flare(pair, 1)]:
        engine.ready()
    head.inject(fault)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(chat, head, 8000)
        wait_until(lambda: metric("active") == 1 and all(metric(name) > 1 for name in advancing))
        assert {name for name in ("generated", "prefill") if metric(name)} == advancing
        assert run(head, POWER).stdout == f"96, {power}\n"
        head.fix(fault)
        assert answer.result()[0] == 200
