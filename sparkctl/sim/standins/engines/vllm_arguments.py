"""The command line of `vllm serve`, with the refusals of vLLM 0.36.0."""

import re
from typing import Any

from . import flags
from .rank import Failure, Rank

BACKEND = "--distributed-executor-backend"
SIZES = ("--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size")


def _human_number(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([kmgKMG])", text)
    if not found:
        return int(text)
    return int(
        float(found[1]) * (1024 if found[2].isupper() else 1000) ** ("kmg".index(found[2].lower()) + 1)
    )


FLAGS: flags.Table = {
    "-tp --tensor-parallel-size": flags.count,
    "-pp --pipeline-parallel-size": flags.count,
    "-dp --data-parallel-size": flags.count,
    BACKEND: flags.one_of("mp", "ray", "uni"),
    "--device-memory-utilization --gpu-memory-utilization": flags.fraction,
    "--kv-cache-memory --kv-cache-memory-bytes": _human_number,
    **flags.each(flags.json_object, "--speculative-config --limit-mm-per-prompt"),
    "-n --nnodes": flags.count,
    "-r --node-rank": int,
    "-q --quantization": str,
    **flags.each(flags.port, "--port --master-port"),
    **flags.each(_human_number, "--max-model-len --max-num-batched-tokens"),
    **flags.each(int, "--max-num-seqs --block-size --shutdown-timeout"),
    **flags.each(str, "--host --master-addr --served-model-name --api-key --chat-template --revision"),
    **flags.each(str, "--load-format --safetensors-load-strategy --dtype --kv-cache-dtype"),
    **flags.each(str, "--linear-backend --moe-backend --mm-encoder-tp-mode --reasoning-parser"),
    **flags.each(str, "--tool-call-parser --config"),
    **flags.each(None, "--headless --trust-remote-code --enforce-eager --enable-auto-tool-choice"),
    **flags.each(None, "--enable-prefix-caching --enable-chunked-prefill --no-enable-flashinfer-autotune"),
    **flags.each(None, "--disable-log-stats"),
}
# The images that owners run are built from older versions, which still have this.
IN_IMAGES: flags.Table = {"--mamba-cache-mode": str}


def read(rank: Rank, words: list[str]) -> tuple[dict[str, Any], str]:
    """Returns the options and the model's name."""
    if rank.view.modules is not None and "vllm" not in rank.view.modules:
        raise Failure("ModuleNotFoundError: No module named 'vllm'")
    if words[:1] != ["serve"]:
        raise Failure(f"vllm: error: argument subparser: invalid choice: '{' '.join(words[:1])}'", 2)
    options, names = _parse(rank, words[1:])
    if "--config" in options:
        options = _parse(rank, _words_in_file(rank, options["--config"]))[0] | options
    if not names:
        raise Failure("vllm serve: error: the following arguments are required: model_tag", 2)
    _check_sizes(rank, options)
    if "--enable-auto-tool-choice" in options and "--tool-call-parser" not in options:
        raise Failure("TypeError: Error: --enable-auto-tool-choice requires --tool-call-parser")
    return options, names[0]


def world_size(options: dict[str, Any]) -> int:
    tensor, pipeline, data = (int(options.get(name, 1)) for name in SIZES)
    return tensor * pipeline * data


def _parse(rank: Rank, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    table = {**FLAGS, **IN_IMAGES} if rank.view.container else FLAGS
    dashed = [re.sub(r"^--[\w-]+", lambda name: name[0].replace("_", "-"), word) for word in words]
    return flags.parse("vllm", flags.ARGPARSE, table, dashed, positionals=1)


def _words_in_file(rank: Rank, name: str) -> list[str]:
    """Of YAML it reads only lines of `key: value`."""
    if (path := rank.view.find(name)) is None:
        raise Failure(f"FileNotFoundError: [Errno 2] No such file or directory: '{name}'")
    settings = re.findall(r"""^([\w-]+): *["']?(.*?)["']? *(?: #.*)?$""", path.read_text(), re.MULTILINE)
    return [
        f"--{key}" if value.lower() == "true" else f"--{key}={value}"
        for key, value in settings
        if value.lower() != "false"
    ]


def _check_sizes(rank: Rank, options: dict[str, Any]) -> None:
    on_ray, size = options.get(BACKEND) == "ray", world_size(options)
    if on_ray and "--nnodes" in options:
        raise Failure("ValueError: nnodes > 1 can only be set when distributed executor backend is mp")
    nodes = size if on_ray else options.get("--nnodes", 1)
    if size % nodes:
        raise Failure(
            f"ValueError: Invalid data-parallel launch options: `--nnodes {nodes}` must evenly divide "
            f"the total world size ({size})."
        )
    if size != nodes or rank.number >= nodes:
        raise Failure(f"ValueError: the world size and node rank do not fit {nodes} node(s) of 1 GPU each")
    if bool(rank.number) != ("--headless" in options):
        raise Failure("ValueError: every node rank above 0, and no other, must be --headless")
