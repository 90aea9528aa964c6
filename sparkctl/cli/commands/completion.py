"""`completion`."""

import click
from click.shell_completion import get_completion_class

from sparkctl.cli.complete.shells import VARIABLE
from sparkctl.cli.options import common_options
from sparkctl.cli.output.terminal import print_json


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@common_options
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, options and names.

    Save it where the shell looks for completions. For zsh that is any folder in $fpath.

    \b
    Examples:
      sparkctl completion bash > ~/.local/share/bash-completion/completions/sparkctl
      sparkctl completion zsh > ~/.zfunc/_sparkctl
      sparkctl completion fish > ~/.config/fish/completions/sparkctl.fish
    """
    kind = get_completion_class(shell)
    assert kind
    script = kind(context.find_root().command, {}, "sparkctl", VARIABLE).source()
    if context.obj.json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script, nl=False)
