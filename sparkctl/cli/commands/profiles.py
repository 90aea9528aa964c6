"""`profiles`, which needs neither the daemon nor a node."""

import click

from sparkctl.cli.options import GlobalOptions, common_options, pass_options
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import print_json, print_table, say
from sparkctl.documents import Document
from sparkctl.errors import Exit


@click.group(invoke_without_command=True)
@common_options
@click.pass_context
def profiles(context: click.Context) -> None:
    """List, show or check profiles.

    \b
    Example:
      sparkctl profiles
    """
    if context.invoked_subcommand is None:
        context.invoke(list_)


@profiles.command("list")
@pass_options
def list_(cli: GlobalOptions) -> None:
    """List your profiles and the shipped ones.

    \b
    Example:
      sparkctl profiles list --json
    """
    from sparkctl.plan.catalog import list_profiles

    found = list_profiles(cli.home)
    if cli.json:
        print_json({"profiles": found})
        return
    rows = [["NAME", "FROM", "DESCRIPTION"]]
    for entry in found:
        first_line = (entry["error"] or entry["description"]).partition("\n")[0]
        rows.append([entry["name"], "shipped" if entry["shipped"] else "yours", first_line])
    print_table(rows)


@profiles.command()
@click.argument("name")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="Show it with this setting changed."
)
@pass_options
def show(cli: GlobalOptions, name: str, settings: tuple[str, ...]) -> None:
    """Show a profile with all that it extends merged in.

    \b
    Example:
      sparkctl profiles show qwen-tp2
    """
    import yaml

    from sparkctl.config.files import load_profile

    loaded = load_profile(cli.home, name, settings)
    merged = loaded.settings.model_dump(mode="json", exclude_unset=True)
    text = f"# {loaded.file}\n{yaml.safe_dump(merged, sort_keys=False, allow_unicode=True).rstrip()}"
    print_text_or_json(cli, text, {"name": name, "file": str(loaded.file), "profile": merged})


@profiles.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@pass_options
def check(cli: GlobalOptions, files: tuple[str, ...]) -> int:
    """Check profile files or names, by default all of yours and cluster.yaml. No node is asked.

    \b
    Example:
      sparkctl profiles check my-model.yaml
    """
    from sparkctl.plan.catalog import check_files

    results = check_files(cli.home, files)
    ok = not any(result["error"] for result in results)
    if cli.json:
        print_json({"ok": ok, "files": results})
    else:
        for result in results:
            _show_check(result)
    return Exit.OK if ok else Exit.USAGE


def _show_check(result: Document) -> None:
    if result["error"]:
        say(f"error: {result['error']}", err=True)
    else:
        say("; ".join([f"ok: {result['file']}", *result["notes"]]))
