"""`gateway status`, `gateway requests`, `gateway run` and `gateway stop`."""

import contextlib
import os
import signal
import time

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.commands import gateway_clients
from sparkctl.cli.options import Duration, GlobalOptions, common_options, flag, pass_options
from sparkctl.cli.output.requests import show_requests
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import print_json, print_table, say
from sparkctl.cli.times import span, time_options
from sparkctl.errors import Exit, SparkctlError, suggest
from sparkctl.gateway import holds
from sparkctl.gateway.state import State, read_state, running
from sparkctl.node.files import is_locked
from sparkctl.node.waiting import wait_until
from sparkctl.units import show_moment, show_time
from sparkctl.wording import counted

FOR_THE_DAEMON = ("open_at", "unused_for", "asked_for")


@click.group()
@common_options
def gateway() -> None:
    """Manage the gateway, the one address that serves every model.

    The daemon starts it when cluster.yaml has `gateway:`.

    \b
    Example:
      sparkctl gateway status
    """


gateway.add_command(gateway_clients.keys)
gateway.add_command(gateway_clients.connect)


@gateway.command()
@pass_options
def status(cli: GlobalOptions) -> int:
    """Show the gateway's models, and the requests of each client. It needs no daemon.

    \b
    Example:
      sparkctl gateway status
    """
    state, held = read_state(cli.home), holds.current_holds(cli.home)
    if cli.json:
        shown = {key: value for key, value in (state or {}).items() if key not in FOR_THE_DAEMON}
        print_json(
            {"running": state is not None, **shown, **({"holds": list(map(vars, held))} if held else {})}
        )
    elif state is None:
        say(
            "No gateway answers. With `gateway:` in cluster.yaml, `sparkctl status` starts one, or says why not."
        )
    else:
        _show_state(state)
        for hold in held:
            paused = f"{hold.client} is paused until {show_moment(hold.until, time.time())}"
            say(f"note: {paused if hold.client else 'clients are held while a model is measured'}")
    return Exit.OK if state and state["url"] and not state["problem"] else Exit.FAILED


def _show_state(state: State) -> None:
    say(f"{state['url'] or 'not listening'} (pid {state['pid']}, sparkctl {state['version']})")
    notes = [state["problem"], *(f"pid {pid} is finishing its requests" for pid in state["retiring"])]
    for note in filter(None, notes):
        say(f"note: {note}")
    models = [["MODEL", "WORKLOAD", "STATE", ""]]
    for model in state["models"]:
        models.append([model["name"], model["workload"] or "-", model["state"], model["reason"] or ""])
    clients = [["CLIENT", "OPEN", "HELD", "TOTAL", "REFUSED", "LAST"]]
    for client in state["clients"]:
        counts = (str(client[count]) for count in ("open", "held", "total", "refused"))
        age = show_time(round(max(0, time.time() - client["last"])))
        clients.append([client["name"], *counts, f"{age} ago"])
    for table in (models, clients):
        if len(table) > 1:
            say()
            print_table(table)


@gateway.command()
@time_options("24h")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0, 100_000),
    default=200,
    metavar="N",
    help="List the newest N. Default: 200.",
)
@pass_options
def requests(cli: GlobalOptions, since: float | None, until: float | None, lines: int) -> int:
    """List the requests, with totals by client and model. No prompt and no answer is kept.

    \b
    Example:
      sparkctl gateway requests --since 3h
    """
    return call_and_show(cli, "gateway_requests", span(since, until) | {"limit": lines}, show_requests)


@gateway.command()
@click.argument("client")
@click.option(
    "--for", "seconds", type=Duration(), required=True, help="Serve the client again after this long."
)
@pass_options
def pause(cli: GlobalOptions, client: str, seconds: float) -> None:
    """Hold back one client's new requests for a while.

    CLIENT is a name from `gateway status`. A request waits for as long as `hold` allows, and then gets a 503.

    \b
    Example:
      sparkctl gateway pause vps-jobs --for 30m
    """
    home, until = cli.home, time.time() + seconds
    if (state := read_state(home)) is None:
        raise SparkctlError("cannot pause a client: no gateway answers; see `sparkctl gateway status`")
    if client not in (known := [one["name"] for one in state["clients"]]):
        say(f'warning: no client "{client}" has sent a request yet; {suggest(client, known)}', err=True)
    holds.put_hold(home, holds.pause_name(client), holds.Hold(until, client))
    text = f"{client} is paused until {show_moment(until, time.time())}. Its open requests go on."
    print_text_or_json(cli, text, {"client": client, "until": until})


@gateway.command()
@click.argument("client")
@pass_options
def resume(cli: GlobalOptions, client: str) -> None:
    """Serve a paused client again.

    \b
    Example:
      sparkctl gateway resume vps-jobs
    """
    paused = [hold.client for hold in holds.current_holds(cli.home) if hold.client]
    holds.lift_hold(cli.home, holds.pause_name(client))
    others = f"; {suggest(client, paused)}" if paused else "."
    text = f"{client} is served again." if client in paused else f"{client} was not paused{others}"
    print_text_or_json(cli, text, {"client": client, "resumed": client in paused})


@gateway.command()
@pass_options
def run(cli: GlobalOptions) -> None:
    """Run the gateway in the foreground. It takes over from one that is running, and cuts no request.

    \b
    Example:
      sparkctl gateway run
    """
    from sparkctl.gateway.main import run_gateway

    run_gateway(cli.home)
    if cli.json:
        print_json({"stopped": True})


@gateway.command()
@flag("--no-drain", help="Cut its open requests off.")
@pass_options
def stop(cli: GlobalOptions, no_drain: bool) -> None:
    """Stop the gateway once its open requests have finished. A daemon that is running starts another.

    \b
    Example:
      sparkctl gateway stop
    """
    home = cli.home
    locks, state = running(home), read_state(home)
    if state and state["open"] + state["held"] and not no_drain:
        say(
            f"Waiting for {counted(state['open'] + state['held'], 'request')} to finish; --no-drain stops it at once.",
            err=True,
        )
    for lock in locks:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(lock.stem), signal.SIGKILL if no_drain or state is None else signal.SIGTERM)
    wait_until(lambda: not any(map(is_locked, locks)), float("inf"))
    text = "The gateway has stopped." if locks else "No gateway is running."
    if locks and is_locked(home.lock):
        text += " The daemon starts another for as long as cluster.yaml has `gateway:`."
    print_text_or_json(cli, text, {"stopped": bool(locks)})
