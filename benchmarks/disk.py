"""`disk` for 50 models of 200 files on each of two simulated Sparks. The target is 3 s."""

import statistics

from benchmarks.places import command, simulated
from benchmarks.timing import show, timed
from tests.support.weights import shard, write, write_to_cache

MODELS, FILES, PROFILES = 50, 200, 10
TRIALS = 5
TARGET = 3.0


def main():
    with simulated(2) as owner:
        for spark in owner.sparks:
            for number in range(MODELS):
                files = {shard(file + 1, FILES): f"{number} {file}".encode() for file in range(FILES)}
                # A cache is the harder case, with a link and a blob for each file.
                if number % 5:
                    write_to_cache(spark.home / ".cache/huggingface/hub", f"bench/model-{number}", files)
                else:
                    write(spark.home / f"models/bench-{number}", files)
        for number in range(PROFILES):
            owner.profile(f"p{number}", llm={"engine": "vllm", "model": f"bench/model-{5 * number + 1}"})
        owner.reaches_all()
        times = [timed(command(owner, "disk"), owner.env) for _ in range(TRIALS)]
        listed = [item for item in owner.json("disk")["items"] if "bench" in item["name"]]
        assert len(listed) == 2 * MODELS and sum(bool(item["needed_by"]) for item in listed) == 2 * PROFILES
    show(f"`disk`, {MODELS} models of {FILES} files on each of 2 nodes", times)
    print(f"target {TARGET:g} s: {'met' if statistics.median(times) <= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
