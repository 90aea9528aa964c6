"""The list of commands. A command's module is imported only when it is named, so the help needs none."""

import importlib
from typing import TYPE_CHECKING

import click

from sparkctl.errors import suggest

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Under each heading of the help: a command, and its line there. The first section must fit the first screen.
SECTIONS = {
    "Every day": {
        "up": "Start a profile, and wait until it answers.",
        "down": "Stop the profile, or one of its workloads.",
        "status": "Show what runs now, and what is wrong.",
        "top": "Watch the nodes and workloads live.",
        "web": "Sign a phone or a laptop in to the web page.",
        "logs": "Show what the workloads have printed.",
        "why": "Explain each time that a workload was down.",
        "events": "Show what sparkctl has done, and why.",
        "restart": "Start a workload again, exactly as it ran.",
        "back": "Return to what ran before.",
        "rollback": "Reject this build, and return to one that worked.",
        "run": "Run a batch job on the nodes, then bring the model back.",
        "profiles": "List, show or check profiles.",
    },
    "Set up": {
        "init": "Look at the nodes, and write the first files.",
        "setup": "Prepare the nodes, once, with sudo.",
        "fabric": "Find the cables, and give their ports addresses.",
        "import": "Turn recipes into profiles.",
        "sync": "Put a profile's weights and images on its nodes.",
        "daemon": "Run, stop or install the daemon.",
        "gateway": "Manage the one address that serves every model.",
        "notify": "Send a test notification.",
        "completion": "Print the script that makes Tab work in a shell.",
        "schema": "Print a file's JSON Schema, for an editor.",
    },
    "Work in progress": {
        "wait": "Follow a running command until it ends.",
        "cancel": "Stop a running command, and undo what it changed.",
        "jobs": "List jobs, show their items, or retry them.",
        "operations": "List the commands that run, are queued or have run.",
        "pause": "Turn automatic recovery off.",
        "resume": "Turn automatic recovery on again.",
    },
    "Choose and tune": {
        "fit": "Estimate whether a model fits, before loading it.",
        "test": "Check the running model's API and answers.",
        "bench": "Measure the running model's speed.",
        "compare": "Launch, test and measure builds in turn.",
        "scoreboard": "Show all that was ever measured.",
        "releases": "List, compare or mark what has been launched.",
    },
    "Check and mend": {
        "preflight": "Run every check on every node.",
        "history": "Draw memory, clock, power and speed over time.",
        "disk": "See what takes the disks, and free what nothing needs.",
        "verify": "Check that a profile's weights are intact on its nodes.",
        "power": "See, test and cycle the nodes' smart plugs.",
        "play": "Run a playbook, such as a driver upgrade.",
        "collect": "Save logs and evidence to one file, for a bug report.",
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

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands before the options, so that the daily ones are on the first screen."""
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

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
