"""The `sparkctl` command: finds the subcommand, and turns every failure into a message and an exit code."""

import importlib
import io
import os
import sys
from typing import NoReturn

import click

import sparkctl
from sparkctl.cli.common import Settings, common_options, print_json, say
from sparkctl.errors import Exit, SparkctlError, suggest

# Each command's module, in the order in which the help lists them.
COMMANDS = {
    "init": "init",
    "setup": "setup",
    "up": "operate",
    "down": "operate",
    "restart": "operate",
    "rollback": "operate",
    "run": "run",
    "cancel": "operate",
    "pause": "operate",
    "resume": "operate",
    "status": "status",
    "top": "top",
    "logs": "history",
    "events": "history",
    "notify": "notify",
    "releases": "releases",
    "preflight": "preflight",
    "sync": "weights",
    "verify": "weights",
    "test": "test",
    "bench": "bench",
    "play": "play",
    "collect": "collect",
    "profiles": "profiles",
    "import": "recipes",
    "gateway": "gateway",
    "daemon": "daemon",
    "demo": "demo",
    "sim": "sim",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(f'there is no command "{cmd_name}"; {suggest(cmd_name, COMMANDS)}', ctx)
        module = importlib.import_module(f"sparkctl.cli.{COMMANDS[cmd_name]}")
        commands = (one for one in vars(module).values() if isinstance(one, click.Command))
        return next((command for command in commands if command.name == cmd_name), None)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(sparkctl.__version__, message="sparkctl %(version)s")
@common_options
def cli() -> None:
    """Get a cluster of DGX Sparks to a named profile.

    \b
    Example:
      sparkctl up qwen-tp2
    No Spark at hand? Run `sparkctl demo`.
    """


def main() -> NoReturn:
    words = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a log may hold what the locale cannot show
    # Read ahead, so that even a usage error is given as JSON.
    settings = Settings(json="--json" in words[: [*words, "--"].index("--")])
    try:
        code = cli.main(prog_name="sparkctl", obj=settings, standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = Exit.USAGE
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"\nsee `{context.command_path} --help`" if context else ""
        code = _fail(settings, error.format_message() + hint, error.exit_code)
    except SparkctlError as error:
        code = _fail(settings, str(error), error.exit)
    except (click.Abort, KeyboardInterrupt):
        code = Exit.DETACHED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = Exit.FAILED
    except Exception as error:
        if settings.debug:
            raise
        code = _fail(
            settings, f"unexpected {type(error).__name__}: {error}; --debug shows where", Exit.FAILED
        )
    sys.exit(int(code or 0))


def _fail(settings: Settings, message: str, code: int) -> int:
    say(f"error: {message}", err=True)
    if settings.json:
        print_json({"error": message})
    return code
