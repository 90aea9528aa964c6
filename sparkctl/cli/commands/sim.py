"""`sparkctl sim`: start, stop and break simulated Sparks."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sparkctl.cli.options import GlobalOptions

if TYPE_CHECKING:
    from sparkctl.sim.cluster import SimCluster


def _default_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "sparkctl-sim"


folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(path_type=Path),
    default=_default_folder,
    metavar="DIR",
    help="The simulator's folder.  [default: $XDG_STATE_HOME/sparkctl-sim]",
)
json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=lambda context, _, given: given or context.ensure_object(GlobalOptions).json,
    help="Print one JSON document.",
)


@contextmanager
def _plain_errors() -> Iterator[None]:
    from sparkctl.sim.cluster import SimError
    from sparkctl.sim.standins.faults import BadNameOrValue

    try:
        yield
    except BadNameOrValue as error:
        raise click.UsageError(str(error)) from None
    except (SimError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _find(folder: Path) -> "SimCluster | None":
    from sparkctl.sim.cluster import SimCluster, SimError

    try:
        return SimCluster(folder)
    except SimError:
        return None


def _running(folder: Path) -> "SimCluster":
    cluster = _find(folder)
    if cluster is None or not cluster.is_running():
        raise click.ClickException(
            f"no simulator is running in {folder}; start one with `sparkctl sim start`"
        )
    return cluster


def _describe(cluster: "SimCluster") -> dict[str, Any]:
    nodes = [
        {
            "name": spark.name,
            "address": spark.address,
            "fabric_addresses": spark.fabric_addresses,
            "faults": spark.faults(),
            "engines": [{key: rank[key] for key in ("engine", "rank", "pid")} for rank in spark.running()],
        }
        for spark in cluster.sparks
    ]
    return {
        "simulated": True,
        "running": True,
        "dir": str(cluster.folder),
        "home": str(cluster.home),
        "topology": cluster.topology,
        "rails": cluster.rails,
        "nodes": nodes,
    }


def _report(as_json: bool, document: dict[str, Any], text: str) -> None:
    click.echo(json.dumps(document) if as_json else text)


@click.group()
def sim() -> None:
    """Start, stop and break simulated Sparks.

    They have real SSH servers on loopback, and stand-ins for the GPU, the network cards, Docker and
    the engines. They need no root.

    \b
    Example:
      sparkctl sim start --nodes 4
    """


@sim.command()
@click.option("--nodes", default=2, show_default=True, help="How many Sparks, from 1 to 16.")
@click.option(
    "--topology", default="auto", show_default=True, help="pair, switch, mesh (of 3) or ring (of 4)."
)
@click.option("--rails", default=2, show_default=True, help="Rails with an address on each cable: 0, 1 or 2.")
@click.option("--unaddressed", is_flag=True, help="As new Sparks are: cabled, with no address on any rail.")
@click.option(
    "--plug",
    "plugs",
    metavar="KIND",
    multiple=True,
    help="Put the Sparks on smart plugs: shelly, shelly-gen1, tasmota, tasmota-old or home-assistant. "
    "Several kinds are dealt out in turn.",
)
@folder_option
@json_option
def start(
    nodes: int,
    topology: str,
    rails: int,
    unaddressed: bool,
    plugs: tuple[str, ...],
    folder: Path,
    as_json: bool,
) -> None:
    """Start simulated Sparks and leave them running.

    \b
    Example:
      sparkctl sim start --nodes 3 --topology mesh
    """
    from sparkctl.sim.cluster import SimCluster

    rails = 0 if unaddressed else rails
    with _plain_errors():
        cluster = SimCluster.start(folder, nodes, topology=topology, rails=rails, plugs=plugs)
    where = "" if folder == _default_folder() else f" --dir {shlex.quote(str(cluster.folder))}"
    lines = [
        f"Started {', '.join(spark.name for spark in cluster.sparks)} ({cluster.topology}).",
        "These Sparks are simulated: SSH is real; the GPUs, RoCE, Docker and the engines are stand-ins.",
        "",
        "Point sparkctl at them:",
        f"  export SPARKCTL_HOME={shlex.quote(str(cluster.home))}",
        "",
        "Then try:",
        *(["  sparkctl fabric", "  sparkctl fabric apply"] if nodes > 1 and not rails else []),
        "  sparkctl preflight",
        f"  sparkctl sim break gid {cluster.sparks[-1].name} index=5{where}",
        f"  sparkctl up {'qwen-tp2' if nodes > 1 else 'gpt-oss'}",
        "  sparkctl status",
        f"  sparkctl sim stop{where}",
    ]
    _report(as_json, _describe(cluster), "\n".join(lines))


@sim.command()
@folder_option
@json_option
def status(folder: Path, as_json: bool) -> None:
    """Show the simulated Sparks, their engines and their faults. Exits 1 if none is running.

    \b
    Example:
      sparkctl sim status --json
    """
    cluster = _find(folder)
    if cluster is None or not cluster.is_running():
        document = {"simulated": True, "running": False, "dir": str(folder), "nodes": []}
        text = f"No simulator is running in {folder}. Start one with `sparkctl sim start`."
        _report(as_json, document, text)
        raise click.exceptions.Exit(1)
    described = _describe(cluster)
    lines = [f"Simulated Sparks ({cluster.topology}), for SPARKCTL_HOME={shlex.quote(str(cluster.home))}"]
    for node in described["nodes"]:
        engines = ", ".join(f"{rank['engine']} rank {rank['rank']}" for rank in node["engines"]) or "idle"
        faults = ", ".join(node["faults"]) or "none"
        lines.append(f"  {node['name']}  {node['address']:<13} {engines}; faults: {faults}")
    _report(as_json, described, "\n".join(lines))


class _ListsFaults(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from sparkctl.sim.standins.faults import FAULTS

        rows = []
        for name, fault in FAULTS.items():
            rows.append((" ".join([name, *(f"{option}=" for option in fault.options)]), fault.summary))
        with formatter.section("Faults"):
            formatter.write_dl(rows)


@sim.command("break", cls=_ListsFaults)
@click.argument("fault")
@click.argument("node")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@folder_option
@json_option
def break_(fault: str, node: str, settings: tuple[str, ...], folder: Path, as_json: bool) -> None:
    """Give a simulated Spark a fault.

    \b
    Example:
      sparkctl sim break gid spark-b index=6 hca=rocep1s0f0
    """
    from sparkctl.sim.standins.faults import FAULTS, checked_options

    for setting in settings:
        if "=" not in setting:
            raise click.UsageError(f"expected KEY=VALUE, not {setting!r}")
    with _plain_errors():
        options = checked_options(fault, dict(setting.split("=", 1) for setting in settings))
        _running(folder)[node].inject(fault, **options)
    document = {"node": node, "fault": fault, "options": options}
    _report(as_json, document, f"{node}: {fault}: {FAULTS[fault].summary}")


@sim.command()
@click.argument("names", nargs=-1, metavar="[FAULT] [NODE]")
@folder_option
@json_option
def fix(names: tuple[str, ...], folder: Path, as_json: bool) -> None:
    """End one fault or all, on one simulated Spark or all.

    \b
    Example:
      sparkctl sim fix gid spark-b
    """
    if len(names) > 2:
        raise click.UsageError("expected at most a fault and a node")
    words = list(names)
    node = words.pop() if len(words) == 2 or (words and words[0].startswith("spark")) else None
    fault = words[0] if words else None
    fixed: dict[str, list[str]] = {}
    with _plain_errors():
        cluster = _running(folder)
        for spark in [cluster[node]] if node else cluster.sparks:
            before = spark.faults()
            spark.fix(fault)
            fixed[spark.name] = [name for name in before if name not in spark.faults()]
    lines = [f"{name}: fixed {', '.join(faults)}" for name, faults in fixed.items() if faults]
    _report(as_json, {"fixed": fixed}, "\n".join(lines) or "Nothing to fix.")


@sim.command()
@folder_option
@json_option
def stop(folder: Path, as_json: bool) -> None:
    """Stop the simulated Sparks, all that runs on them, and the daemon that was using them.

    \b
    Example:
      sparkctl sim stop
    """
    cluster = _find(folder)
    was_running = daemon = False
    if cluster is not None:
        with _plain_errors():
            was_running = cluster.is_running()
            daemon = cluster.stop_daemon()
            cluster.stop()
    text = "Stopped the simulated Sparks." if was_running else f"No simulator was running in {folder}."
    document = {"running": False, "stopped": was_running, "daemon_stopped": daemon}
    _report(as_json, document, text + (" Stopped their daemon." if daemon else ""))
