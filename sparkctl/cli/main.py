"""The `sparkctl` command: finds the subcommand, and turns every failure into a message and an exit code."""

import gc
import io
import os
import sys
from typing import NoReturn

import click

import sparkctl
from sparkctl.cli.commands import Commands
from sparkctl.cli.on_host import take_host
from sparkctl.cli.options import GlobalOptions, common_options
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import print_json, say
from sparkctl.errors import Exit, SparkctlError


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        version = sparkctl.__version__
        print_text_or_json(context.ensure_object(GlobalOptions), f"sparkctl {version}", {"version": version})
        context.exit()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version.",
)
@click.option(
    "--on",
    metavar="HOST",
    expose_value=False,
    help="Run the command on the controller HOST, over SSH. SPARKCTL_ON does the same.",
)
@common_options
def cli() -> None:
    """Get a cluster of DGX Sparks to a named profile, and keep it there.

    \b
    Example:
      sparkctl up qwen-tp2
    New here? Run `sparkctl init`. No Spark at hand? Run `sparkctl demo`.
    """


def main() -> NoReturn:
    gc.freeze()  # what is imported stays, and looking through it at the exit is a tenth of a short command
    words = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a log may hold what the locale cannot show
    if "_SPARKCTL_COMPLETE" in os.environ:
        from sparkctl.cli.complete.shells import attach

        attach(cli)
    # Read ahead, so that even a usage error is given as JSON.
    settings = GlobalOptions(json="--json" in words[: [*words, "--"].index("--")])
    try:
        code = _run(words, settings)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = Exit.USAGE
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"\nsee `{context.command_path} --help`" if context else ""
        code = _fail(settings, error.format_message() + hint, error.exit_code)
    except SparkctlError as error:
        if settings.debug and (traceback := getattr(error, "traceback", None)):
            say(traceback, err=True)
        code = _fail(settings, str(error), error.exit)
    except (click.Abort, KeyboardInterrupt):
        code = Exit.DETACHED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = Exit.FAILED
    except Exception as error:
        if settings.debug:
            raise
        message = (
            f"unexpected {type(error).__name__}: {error}; "
            "this is a bug, and running it again with --debug shows where"
        )
        if isinstance(error, PermissionError) and error.filename:
            message = (
                f"cannot use {error.filename}: {error.strerror}; check its owner and mode, and its folder's"
            )
        code = _fail(settings, message)
    sys.exit(int(code or 0))


def _run(words: list[str], settings: GlobalOptions) -> int | None:
    host, words = take_host(words)
    if host and "_SPARKCTL_COMPLETE" not in os.environ:
        from sparkctl.cli.on_host.run import run_on

        if (code := run_on(host, words, settings.home)) is not None:
            return code
    result: int | None = cli.main(words, prog_name="sparkctl", obj=settings, standalone_mode=False)
    return result


def _fail(settings: GlobalOptions, message: str, code: int = Exit.FAILED) -> int:
    say(f"error: {message}", err=True)
    if settings.json:
        print_json({"error": message})
    return code
