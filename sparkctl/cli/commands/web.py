"""`web`, `web token` and `web devices`."""

import time
import urllib.parse

import click

from sparkctl.address import is_loopback
from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import NUMBER, GlobalOptions, flag, pass_options
from sparkctl.cli.output.terminal import one_line, print_table, say, say_wrapped
from sparkctl.documents import Document
from sparkctl.units import show_moment

view_option = flag("--view", help="Let it look, and change nothing.")
name_option = click.option("--name", help="What `web devices` calls it.")


@click.group(invoke_without_command=True)
@view_option
@name_option
@pass_options
def web(cli: GlobalOptions, view: bool, name: str | None) -> int | None:
    """Print a link and a QR code that sign one browser in to the web page.

    The link works once, within ten minutes. The line `web: {}` in cluster.yaml turns the page on.

    \b
    Examples:
      sparkctl web
      sparkctl web --view --name "hall screen"
    """
    if subcommand := click.get_current_context().invoked_subcommand:
        if view or name:
            raise click.UsageError(f"--view and --name do not go before `{subcommand}`")
        return None
    return call_and_show(cli, "web_link", _access(view, name), _show_link)


def _access(view: bool, name: str | None) -> Document:
    from sparkctl.api.web import MAX_NAME_LENGTH

    if name is not None and not 1 <= len(name.strip()) <= MAX_NAME_LENGTH:
        raise click.UsageError(f"--name takes from 1 to {MAX_NAME_LENGTH} characters")
    return {"role": "view" if view else "operate", "name": name and name.strip()}


def _show_link(link: Document) -> None:
    from sparkctl.cli.output.qr_code import print_qr_code

    print_qr_code(link["url"])
    say(f"{link['url']}\n")
    may = "can only look" if link["role"] == "view" else "can switch, restart and stop what runs"
    until = show_moment(link["expires"], time.time())
    say_wrapped(f"The link signs one browser in, until {until}. That browser {may}.")
    url = urllib.parse.urlsplit(link["url"])
    if is_loopback(host := url.hostname or ""):
        target = f"[{host}]" if ":" in host else host
        say_wrapped(
            "Only this machine can open it. From a laptop, first run "
            f"`ssh -N -L {url.port}:{target}:{url.port} THIS_MACHINE`. For a phone, put HTTPS in front, "
            "as `tailscale serve` does, and give that address as `web.url` in cluster.yaml."
        )
    elif url.scheme == "http":
        say_wrapped("This is plain HTTP, so whoever can listen on your network can take the browser's token.")


@web.command()
@view_option
@name_option
@pass_options
def token(cli: GlobalOptions, view: bool, name: str | None) -> int:
    """Print a token for a program that uses the API over TCP. It lasts until it is revoked.

    \b
    Example:
      sparkctl web token --view --name home-assistant
    """
    return call_and_show(cli, "web_token", _access(view, name), lambda reply: say(reply["token"]))


@web.command()
@click.option(
    "--revoke", "ids", type=NUMBER, metavar="ID", multiple=True, help="Sign this device out, at once."
)
@flag("--revoke-all", help="Sign every device out, and void the links that have not been used.")
@pass_options
def devices(cli: GlobalOptions, ids: tuple[int, ...], revoke_all: bool) -> int:
    """List the browsers and programs that have a token, or revoke some.

    \b
    Examples:
      sparkctl web devices
      sparkctl web devices --revoke 2
    """
    if ids and revoke_all:
        raise click.UsageError("give --revoke or --revoke-all, not both")
    if ids or revoke_all:
        return call_and_show(cli, "revoke", {"ids": ids, "all": revoke_all}, _show_revoked)
    return call_and_show(cli, "devices", {}, _show_devices)


def _show_revoked(reply: Document) -> None:
    for device in reply["devices"]:
        say(f"Device {device['id']} ({one_line(device['name'])}) is signed out.")
    if not reply["devices"]:
        say("No device had a token. Any link that had not been used is void.")


def _show_devices(reply: Document) -> None:
    def when(moment: float | None) -> str:
        return "never" if moment is None else time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))

    rows = [
        [str(one["id"]), one["name"], one["role"], when(one["created"]), when(one["used"])]
        for one in reply["devices"]
    ]
    if rows:
        print_table([["ID", "NAME", "MAY", "SIGNED IN", "LAST SEEN"], *rows])
    else:
        say("No device has a token. `sparkctl web` prints a link for a browser.")
