"""`gateway keys` and `gateway connect`."""

import socket

import click

from sparkctl.address import split_address, url_of
from sparkctl.cli.client import call
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import one_line, say
from sparkctl.errors import ConfigError, Refused, suggest
from sparkctl.gateway import key_file
from sparkctl.gateway.client_settings import CLIENTS, KEY_VARIABLE, Endpoint
from sparkctl.gateway.state import read_state
from sparkctl.gateway.table import load_table


def _key_file(cli: GlobalOptions) -> str:
    from sparkctl.config.files import load_cluster  # most commands need not pay for its imports

    if (settings := load_cluster(cli.home).gateway) is None or settings.api_key_file is None:
        raise ConfigError(
            f"the gateway takes no keys yet; put `api_key_file: ./gateway.key` under `gateway:` in "
            f"{cli.home.cluster_file}, and run this again"
        )
    return settings.api_key_file


@click.group(invoke_without_command=True)
@pass_options
def keys(cli: GlobalOptions) -> None:
    """List, add or remove the keys of the gateway's clients. A change takes effect at once.

    \b
    Example:
      sparkctl gateway keys add opencode
    """
    if not click.get_current_context().invoked_subcommand:
        names = key_file.key_names(_key_file(cli))
        text = "\n".join(one_line(name or "(a key without a name)") for name in names)
        print_text_or_json(
            cli,
            text or "There is no key yet. `sparkctl gateway keys add opencode` makes one, for example.",
            {"keys": [{"name": name} for name in names]},
        )


@keys.command()
@click.argument("name")
@pass_options
def add(cli: GlobalOptions, name: str) -> None:
    """Make a key for a client, and print it.

    \b
    Example:
      sparkctl gateway keys add opencode
    """
    key = key_file.add_key(cli.home, file := _key_file(cli), name)
    say(f"The key of {name} is in {file}, and works from now on.", err=True)
    print_text_or_json(cli, key, {"name": name, "key": key, "file": file})


@keys.command()
@click.argument("name")
@pass_options
def remove(cli: GlobalOptions, name: str) -> None:
    """Withdraw a client's key. Its open requests finish.

    \b
    Example:
      sparkctl gateway keys remove opencode
    """
    any_left = key_file.remove_key(cli.home, file := _key_file(cli), name)
    last = "" if any_left else " It was the last, so the gateway refuses every request until you add one."
    print_text_or_json(cli, f"The key of {name} is withdrawn.{last}", {"name": name, "file": file})


@click.command()
@click.argument("client", metavar="CLIENT", type=click.Choice(list(CLIENTS), case_sensitive=False))
@click.option("--model", metavar="NAME", help="The model to set, in place of the first that is listed.")
@pass_options
def connect(cli: GlobalOptions, client: str, model: str | None) -> None:
    """Print a client's settings for this gateway.

    CLIENT is opencode, claude-code, codex or open-webui, or openai or anthropic for their Python libraries.

    \b
    Example:
      sparkctl gateway connect opencode
    """
    if call(cli, "status")["gateway"] is None:
        raise ConfigError(f"there is no gateway; put `gateway: {{}}` in {cli.home.cluster_file}")
    state, table = read_state(cli.home), load_table(cli.home)
    if not (state and table and state["url"]):
        raise Refused("the gateway is not listening; `sparkctl status` says why")
    if not (contexts := {one["name"]: one.get("context") for one in state["models"]}):
        raise Refused("the gateway has no model to name yet; run `sparkctl up` first")
    if model and model not in contexts:
        raise ConfigError(f'the gateway lists no model "{model}"; {suggest(model, contexts)}')
    patience = round(table.hold + table.idle)
    to = Endpoint(_url(table.listen), model or next(iter(contexts)), contexts, bool(table.key_file), patience)
    settings = CLIENTS[client](to)
    if not cli.json:
        key = f"export {KEY_VARIABLE}=$(sparkctl gateway keys add {client})"
        about_the_key = f" It reads its key from {KEY_VARIABLE}. If it has no key yet, run:\n  {key}"
        say(f"{settings.where}{about_the_key if to.needs_key else ''}\n", err=True)
    variable = KEY_VARIABLE if to.needs_key else None
    document = {"client": client, "url": to.url, "model": to.model, "key_variable": variable}
    print_text_or_json(cli, settings.text, document | {"where": settings.where, "settings": settings.text})


def _url(listen: str) -> str:
    """Return the gateway's URL, with this machine's name if it listens on every address."""
    host, port = split_address(listen)
    return url_of(socket.gethostname() if host in ("0.0.0.0", "::") else host, port)
