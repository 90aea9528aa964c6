"""The list of commands. A command's module is imported only when it is named, so the help needs none."""

import importlib
from typing import TYPE_CHECKING

import click

from sparkctl.errors import suggest

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Under each heading of the help: a command, and its line there.
SECTIONS = {
    "Start": {
        "init": "Look at the nodes, and write the first files.",
        "setup": "Prepare the nodes, once, with sudo.",
        "import": "Turn recipes into profiles.",
        "profiles": "List, show or check profiles.",
        "sync": "Put a profile's weights and images on its nodes.",
    },
    "Change what runs": {
        "up": "Go to a profile, and wait until it answers.",
        "down": "Stop the profile, or one of its workloads.",
        "restart": "Launch the stored release again.",
        "back": "Return to the release that ran before.",
        "rollback": "Go back to a known-good release.",
        "run": "Run a job on the nodes, and go back.",
        "wait": "Follow what is running, and exit as it does.",
        "cancel": "End the running operation, and go back.",
        "pause": "Let supervision watch but not act.",
        "resume": "Let supervision act again.",
    },
    "See": {
        "status": "Show what runs now, and what is wrong.",
        "top": "Watch the nodes and workloads live.",
        "web": "Sign a phone or a laptop in to the web page.",
        "why": "Explain each time that a workload was down.",
        "history": "Draw memory, clock, power and speed over time.",
        "logs": "Show every rank's log.",
        "events": "Show what happened and why.",
        "jobs": "List jobs, show their items, or retry them.",
        "operations": "List what runs, is queued or has run.",
        "releases": "List, compare or mark what has been launched.",
    },
    "Check and mend": {
        "preflight": "Run every check on every node.",
        "verify": "Hash a profile's weights on its nodes.",
        "test": "Check the running model's API.",
        "bench": "Measure the running model's speed.",
        "power": "See, test and cycle the nodes' smart plugs.",
        "play": "Run a playbook.",
        "collect": "Save the evidence after an incident.",
    },
    "Choose and tune": {
        "fit": "Estimate whether a model fits, before loading it.",
        "compare": "Launch, test and measure builds in turn.",
        "scoreboard": "Show all that was ever measured.",
    },
    "Around it": {
        "daemon": "Run, stop or install the daemon.",
        "gateway": "Look after the one address for every model.",
        "notify": "Send a test notification.",
        "completion": "Print the script that makes Tab work in a shell.",
        "schema": "Print a file's JSON Schema, for an editor.",
    },
    "Without a Spark": {
        "demo": "Watch sparkctl at work on simulated Sparks.",
        "sim": "Start, stop and break simulated Sparks.",
    },
}
COMMANDS = {name: line for section in SECTIONS.values() for name, line in section.items()}
# Every other command is in the module of its own name.
MODULES = {"import": "recipes", "resume": "pause"}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(f'there is no command "{cmd_name}"; {suggest(cmd_name, COMMANDS)}', ctx)
        module = importlib.import_module(f"{__name__}.{MODULES.get(cmd_name, cmd_name)}")
        commands = (one for one in vars(module).values() if isinstance(one, click.Command))
        command = next((command for command in commands if command.name == cmd_name), None)
        if command and ctx.resilient_parsing:  # a shell is asking what may come next
            from sparkctl.cli.complete.shells import attach

            attach(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                for name, line in section.items():
                    formatter.write(f"  {name:{width}}  {line}\n")

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name]) for name in names), *options]
