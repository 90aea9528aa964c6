"""`daemon run`, `daemon stop` and `daemon install`."""

import gc

import click

from sparkctl.cli.autostart import stop_daemon
from sparkctl.cli.options import GlobalOptions, common_options, flag, pass_options
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.documents import Document


@click.group()
@common_options
def daemon() -> None:
    """Run, stop or install the daemon. Any other command starts one when none answers.

    \b
    Example:
      sparkctl daemon stop
    """


@daemon.command()
@pass_options
def run(cli: GlobalOptions) -> int:
    """Run the daemon in the foreground.

    \b
    Example:
      sparkctl daemon run
    """
    gc.disable()  # imports make no garbage, and looking for it is a tenth of the start
    from sparkctl.daemon.main import run_daemon

    gc.freeze()
    gc.enable()
    return run_daemon(cli.home, debug=cli.debug)


@daemon.command()
@pass_options
def stop(cli: GlobalOptions) -> None:
    """Stop the daemon, and leave the workloads running.

    \b
    Example:
      sparkctl daemon stop
    """
    stopped, text = stop_daemon(cli.home), "No daemon is running."
    if stopped:
        text = "The daemon has stopped, and the workloads run on."
        if stopped["operation"]:
            text += f" The next daemon goes on with the `{stopped['operation']}`."
    print_text_or_json(cli, text, {"stopped": stopped is not None})


@daemon.command()
@flag("--system", help="Install a system unit, which needs sudo and is confined more tightly.")
@flag("--dry-run", help="Print the unit, and change nothing.")
@flag("--undo", help="Stop the service and remove its unit.")
@pass_options
def install(cli: GlobalOptions, system: bool, dry_run: bool, undo: bool) -> None:
    """Run the daemon as a systemd service, from now on and after each boot.

    It takes over from a daemon that is running, and the workloads run on. Repeat it after an upgrade.

    \b
    Example:
      sparkctl daemon install
    """
    from sparkctl.daemon.service import Service
    from sparkctl.setup import installation

    home = cli.home
    if undo:
        service = Service.installed(home)
        if service and not dry_run:
            installation.remove(service)
        result: Document = {"file": service and str(service.file), "changed": bool(service) and not dry_run}
        removed = "Would remove {}." if dry_run else "Removed {}. The workloads run on."
        lines = [removed.format(service.file) if service else "No service is installed."]
    else:
        service = Service(home, system)
        text = installation.unit_for(service)
        result = {"unit": service.name, "file": str(service.file), "text": text, "changed": not dry_run}
        lines = [f"# {service.file}", text.rstrip()]
        if not dry_run:
            result["notes"] = installation.install(service, text, lambda: stop_daemon(home))
            lines = [f"The daemon runs as {service.name} ({service.file}).", *result["notes"]]
            lines.append(f"Its log: `journalctl {'--unit' if system else '--user-unit'} {service.name}`")
    print_text_or_json(cli, "\n".join(lines), result)
