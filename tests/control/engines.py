"""The programs that a Spark in memory runs. Each is told from its command line, as a real node would."""

import asyncio
import itertools
import json
import math
import re

from sparkctl.wire.requests import HttpReply

GIB = 2**30
WEIGHTS = 8 * GIB
VLLM_OVERHEAD = 6 * GIB  # outside the share that --gpu-memory-utilization governs
BYTES_PER_TOKEN = 2**15
PEER_LOST = "RuntimeError: NCCL error: remote process exited or there was a network error"


class Program:
    """It runs until it is stopped, or until a test calls `exit`. Jobs' items are such programs."""

    name = "program"
    port = None
    watts = 10.0

    def __init__(self, spark, spec):
        self.spark, self.spec, self.labels, self.env = spark, spec, spec.labels, dict(spec.env)
        if spec.container:
            pairs = itertools.pairwise(spec.argv)
            self.env |= dict(value.split("=", 1) for flag, value in pairs if flag == "-e" and "=" in value)
        self.command = " ".join(spec.argv)
        self.began = spark.loop.true_time()
        self.ready = self.ended = self.hung = math.inf
        self.exit_code = self.evicted = None
        self.rebooted = self.cleared = False
        self.log, self.memory, self.open_requests = b"", 0, 0
        self.pid = 1000 + len(spark.history)
        self.beside = tuple(spark.running())
        self.files, self._life = {}, None

    def __repr__(self):
        return f"{self.spec.id} on {self.spark.name}"

    @property
    def running(self):
        return self.ended == math.inf

    @property
    def listens(self):
        return self.running and self.port is not None and self.ready < math.inf

    def flag(self, names, default=None):
        found = re.findall(rf"(?:^| )(?:{names})[ =](\S+)", self.command)
        return found[-1] if found else default

    def begin(self):
        self._life = self.spark.loop.create_task(self.live())

    async def live(self):
        self.ready = self.began
        if self.spark.item_rule and (ending := self.spark.item_rule(self.env.get("SPARKCTL_ITEM"))):
            await asyncio.sleep(ending[0])
            self.exit(ending[1])
        elif self.spark.program_seconds is not None:
            await asyncio.sleep(self.spark.program_seconds)
            self.exit(0)

    def say(self, text):
        self.log += f"{text}\n".encode()
        self.spark.changed()

    def exit(self, code):
        if self.running:
            self.ended, self.exit_code = self.spark.loop.true_time(), code
            self.spark.give_back(self.memory)
            self.memory = 0
            self._life.cancel()
            self.spark.changed()

    def terminate(self):
        if not self.spark.ignores_sigterm:
            self.exit(-15)

    def unload(self):
        return False


class Server(Program):
    """It loads, and then answers on its port."""

    default_port = 8000

    def __init__(self, spark, spec):
        super().__init__(spark, spec)
        self.port = int(self.flag("--port", self.default_port))

    async def live(self):
        await self.spark.until(lambda: not self.spark.is_frozen)
        if "--no-such-flag" in self.command:
            self.say("error: unrecognized arguments: --no-such-flag")
            return self.exit(2)
        if self.spark.failures:
            line, code = self.spark.failures.pop(0)
            await asyncio.sleep(self.spark.load_seconds / 4)
            self.say(line)
            return self.exit(code)
        await self.load()
        self.ready = self.spark.loop.true_time()
        self.spark.changed()
        return None

    async def load(self):
        self.memory = GIB
        await asyncio.sleep(self.spark.load_seconds)
        await self.spark.until(lambda: not self.spark.holds_load)


class ComfyUI(Server):
    name, default_port = "comfyui", 8188

    def render(self, gib):
        """Its models stay loaded until it is asked to unload them."""
        self.memory = gib * GIB

    def unload(self):
        self.memory = GIB
        return True

    async def http(self, request):
        return HttpReply(200, json.dumps({"exec_info": {"queue_remaining": self.open_requests}}))


class Ollama(Server):
    name, default_port = "ollama", 11434

    def __init__(self, spark, spec):
        super().__init__(spark, spec)
        self.port = int(self.env.get("OLLAMA_HOST", f":{self.port}").rpartition(":")[2])

    async def http(self, request):
        models = [{"name": "small:latest"}] if request.path == "/api/tags" else []
        return HttpReply(200, json.dumps({"models": models}))


class Model(Server):
    """One rank of a language model. The group answers only while every rank is alive and none hangs."""

    answer = "Hello from a model in memory."

    def __init__(self, spark, spec):
        super().__init__(spark, spec)
        self.size = int(self.flag("--nnodes", 1))
        self.port = self.port if self.labels.rank == 0 else None
        self.tokens, self.in_prefill, self.has_counters = 0, False, True
        self.failure = None

    @property
    def watts(self):
        return 46.0 if self.in_prefill else 20.0

    def group(self):
        ours = (self.labels.workload, self.labels.generation)
        ranks = (rank for spark in self.spark.cluster for rank in spark.ranks.values())
        return [rank for rank in ranks if (rank.labels.workload, rank.labels.generation) == ours]

    def works(self):
        group = self.group()
        return len(group) == self.size and all(
            rank.running and rank.hung == math.inf and not rank.in_prefill and not rank.spark.is_frozen
            for rank in group
        )

    async def load(self):
        spark = self.spark
        await spark.until(lambda: len(self.group()) == self.size)
        self.say(self.LOADING)
        self.memory = self.takes(spark.memory())
        await asyncio.sleep(spark.load_seconds)
        await spark.until(lambda: not any(rank.spark.holds_load for rank in self.group()))
        if len(group := self.group()) < self.size or not all(rank.running for rank in group):
            self.say(PEER_LOST)
            self.exit(1)
            await asyncio.sleep(0)
        self.say(self.SIZED.format(tokens=(self.memory - WEIGHTS) // BYTES_PER_TOKEN))

    async def http(self, request):
        if request.path == "/metrics":
            counters = f"{self.REQUESTS} {self.open_requests}\n{self.TOKENS} {self.tokens}\n"
            return HttpReply(200, counters if self.has_counters else "")
        if request.path == "/health":
            return HttpReply(200, "")
        if request.path == "/v1/models":
            return HttpReply(200, json.dumps({"data": [{"id": "small"}]}))
        if request.path not in ("/v1/chat/completions", "/v1/completions"):
            return HttpReply(404, json.dumps({"detail": "Not Found"}))
        if self.failure:
            return HttpReply(500, self.failure)
        if not await self.spark.until(lambda: self.works() or not self.running, request.timeout):
            return HttpReply(None, "timed out")
        if not self.running:
            return HttpReply(None, "Connection reset by peer")
        self.tokens += (spent := json.loads(request.body).get("max_tokens", 16))
        choice = {"message": {"role": "assistant", "content": self.answer}, "text": self.answer}
        return HttpReply(200, json.dumps({"choices": [choice], "usage": {"completion_tokens": spent}}))


class Vllm(Model):
    name = "vllm"
    LOADING, SIZED = "Loading model from scratch...", "GPU KV cache size: {tokens:,} tokens"
    REQUESTS, TOKENS = "vllm:num_requests_running", "vllm:generation_tokens_total"

    def takes(self, memory):
        return int(memory.total * float(self.flag("--gpu-memory-utilization"))) + VLLM_OVERHEAD


class Flare(Model):
    name = "flare"
    LOADING, SIZED = "[ PENDING ] Load weights.", "{tokens} KV tokens"
    REQUESTS, TOKENS = "flare_active_requests", "flare_generated_tokens_total"

    def __init__(self, spark, spec):
        super().__init__(spark, spec)
        # The real one reads its number of ranks from the core.
        self.size = 2 if self.flag("--rendezvous") else 1

    async def load(self):
        await super().load()
        if self.size > 1:  # it takes one GID index for all rails, and loses any rail that has another
            indexes = [list(rank.spark.gid_indexes.values()) for rank in self.group()]
            self.say(f"{min(own.count(own[0]) for own in indexes)} rails per peer")

    def takes(self, memory):
        return memory.available - int(
            float(re.search(r"[\d.]+", self.flag("--memory-limit", "-12GiB"))[0]) * GIB
        )


class LlamaServer(Model):
    """It runs on one node only."""

    name = "llama.cpp"
    LOADING, SIZED = "load_tensors: loading model tensors", "llama_context: n_ctx = {tokens}"
    REQUESTS, TOKENS = "llamacpp:requests_processing", "llamacpp:tokens_predicted_total"

    def takes(self, memory):
        return 2 * WEIGHTS


SIGNS = {
    "llama-server": LlamaServer,
    "--gpu-memory-utilization": Vllm,
    "--gpus 0": Flare,
    "main.py": ComfyUI,
    "ollama serve": Ollama,
}


def program_for(spark, spec):
    command = " ".join(spec.argv)
    return next((kind for sign, kind in SIGNS.items() if sign in command), Program)(spark, spec)
