"""`fit`."""

import click

from sparkctl.api.routes import ROUTES
from sparkctl.cli.client import call
from sparkctl.cli.options import Count, GlobalOptions, Size, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.terminal import print_table, say, say_wrapped
from sparkctl.documents import Document
from sparkctl.units import show_amount, show_count, show_size
from sparkctl.wording import counted


@click.command()
@click.argument("model")
@click.option(
    "--nodes",
    metavar="N",
    type=click.IntRange(1, 64),
    help="How many nodes. Default: the profile's, or the fewest that it fits on.",
)
@click.option("--reserve", type=Size(), help="Leave this much memory free on each node, such as 28GiB.")
@click.option(
    "--context", metavar="TOKENS", type=Count(1, 2**31), help="The context that must fit, such as 256Ki."
)
@click.option(
    "--engine", metavar="NAME", help="vllm, sglang, llama.cpp or flare. Default: by the profile or the files."
)
@click.option("--kv-dtype", metavar="TYPE", help="The KV cache's type, such as fp8 or q8_0.")
@click.option("--kv-size", type=Size(), help="The KV cache's size on each node, if you know it.")
@pass_options
def fit(cli: GlobalOptions, /, **request: object) -> int:
    """Estimate whether a model fits, on how many nodes, with how many KV tokens, and how fast it can be.

    MODEL is a profile, a path on the nodes, or a Hub id, of which only the metadata is fetched. It exits 1 if the
    model does not fit.

    \b
    Examples:
      sparkctl fit Qwen/Qwen3-32B --context 32k
      sparkctl fit qwen-tp2 --reserve 16GiB
    """
    reply = call(cli, "fit", request)
    if name := reply["on_the_hub"]:
        from sparkctl.weights.metadata import read_metadata

        config, weights = read_metadata(name)
        engine = request["engine"] or ("llama.cpp" if config.get("is_gguf") else None)
        reply = call(cli, "fit", request | {"config": config, "weights": weights, "engine": engine})
    return print_result(cli, {"result": reply, "exit": ROUTES["fit"].exit_code(reply)}, _show)


def _show(fit: Document) -> None:
    verdict = {True: "fits", False: "does not fit", None: "may fit"}[fit["fits"]]
    more = f" It would fit on {fit['nodes_needed']}." if fit["nodes_needed"] else ""
    say(f"{fit['model']} {verdict} on {counted(fit['nodes'], 'node')} with {fit['engine']}.{more}")
    weights, per_token, speed = fit["weights_bytes"], fit["kv_bytes_per_token"], fit["tokens_per_second"]
    sizes = " to ".join(dict.fromkeys(map(show_size, fit["kv_bytes"] or ())))
    tokens = " to ".join(dict.fromkeys(map(show_count, fit["kv_tokens"] or ())))
    context = f", with a context of {fit['context']:,}" if fit["context"] else ""
    rows = [
        ["weights", weights and f"{show_amount(weights)} on each node"],
        ["room for KV", sizes and f"{sizes} on each node"],
        ["a token takes", per_token and f"{per_token:,} bytes on each node{context}"],
        ["KV tokens", tokens],
        ["speed at best", speed and f"{speed:,.0f} tokens/s for one request, without drafts"],
    ]
    print_table([[name, value or "unknown"] for name, value in rows], "  ")
    for note in fit["notes"]:
        say_wrapped(note)
