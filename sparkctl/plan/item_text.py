"""Keeps a job's item from being read as code.

An item travels as an argument or in a variable. Where the command would hand it to something that parses it, the
job is refused, unless every item is so plain that no parser could do anything with it.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sparkctl.config import placeholders
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.plan.needs import KEEP_ENTRYPOINT
from sparkctl.plan.shell_script import ITEM, VARIABLE, Command, Script

_NOTHING = re.compile(r"(?!)")
_PLAIN = re.compile(r"[\w/][\w@+=:,./-]*|\.[\w./-]+|-[\d.]+", re.ASCII)
_PROSE = re.compile(rf"{_PLAIN.pattern}|[\w ,.:-]+")
_NO_OPTION = re.compile(r"[^-+].*", re.DOTALL)
_NO_FORMAT = re.compile(r"[^%\\]*")
_NO_ESCAPE = re.compile(r"[^\\]*")

# For each interpreter: its option for code, and how its code reads a variable.
_INTERPRETERS = {
    r"i?python[\d.]*|pypy[\d.]*": (r"-[bBdEiIOPqsSuvx]*c", f'os.environ["{VARIABLE}"]'),
    r"perl[\d.]*": (r"-[\dalnpwWX]*[eE]", f"$ENV{{{VARIABLE}}}"),
    r"ruby[\d.]*": (r"-[alnpw]*e", f'ENV["{VARIABLE}"]'),
    r"node|nodejs|bun|deno": (r"-p?e|-p|--eval|--print|eval$", f"process.env.{VARIABLE}"),
    r"php[\d.]*": (r"-[rBRE]", f'getenv("{VARIABLE}")'),
    r"lua[\d.]*|luajit|Rscript|R|julia|fish|t?csh|pwsh|tclsh|expect": (r"-[eEc]|--eval|--?[cC]ommand", None),
}
_OPTION_WITH_VALUE = re.compile(r"-[WXIr]|--require|--import")
# The first argument that is no option is a program.
_FILTERS = re.compile(r"[gmn]?awk|sed|jq")
# These join their arguments, and give them to a shell or read them as expressions.
_JOINERS = re.compile(r"eval|let|trap|alias|ssh|watch|parallel|tmux|pdsh|clush|sqlite3|source|\.")
_BUILT_IN = ("eval", "let", "trap", "alias", "source", ".")
_TAKE_A_COMMAND = ("su", "runuser", "sg", "flock", "script", "nix-shell")
# These run the rest of their words as they are, and leave the environment alone.
_WRAPPERS = re.compile(
    r"env|timeout|nice|ionice|nohup|stdbuf|time|taskset|setsid|chrt|numactl|flock|exec|command|busybox|uv|conda"
)
_KEYWORDS = (
    "if",
    "then",
    "elif",
    "else",
    "while",
    "until",
    "do",
    "!",
    "{",
    "time",
    "command",
    "builtin",
    "exec",
)
_ONLY_DATA = (
    "echo",
    "printf",
    "test",
    "[",
    "cat",
    "cp",
    "mv",
    "touch",
    "mkdir",
    "grep",
    "tee",
    "for",
    "case",
)
_COMMAND_OPTION = re.compile(r"-[a-z]*[ce]|--(command|cmd|eval|exec|execute|run|shell|script|wrap)")
_BEGINS_LIKE_CODE = re.compile(rf"^(\.?/\S+|{'|'.join(map(re.escape, _ONLY_DATA))}|python\S*)\s")
_LOOKS_LIKE_CODE = re.compile(rf"""[;|&<>$`]|["']{ITEM}|{ITEM}["']|{_BEGINS_LIKE_CODE.pattern}""")
_AS_AN_ARGUMENT = f"""sh -c 'PROGRAM "${VARIABLE}"'"""


class _Risk(NamedTuple):
    place: str
    harmless: re.Pattern[str]
    """The items that it can do nothing with."""
    remedy: str = f"give '${{item}}' to the program as an argument of its own, or write {_AS_AN_ARGUMENT}"


def with_item_as_data(job: Workload, lines: Sequence[str]) -> Workload:
    """Return the job with a command that gets each of these lines unchanged, or raise ConfigError."""
    assert isinstance(job.command, tuple)
    entrypoint = job.docker.entrypoint if job.build.image and job.docker.entrypoint != KEEP_ENTRYPOINT else ()
    written = [*entrypoint, *job.command]
    carriers = {name for name, value in job.env.items() if "item" in placeholders.names_in(value)}
    reading = _Reading({VARIABLE, *carriers})
    for risk in reading.risks([_marked(word) for word in written]):
        if (line := next((line for line in lines if not risk.harmless.fullmatch(line)), None)) is not None:
            shown = line if len(line) <= 60 else f"{line[:57]}..."
            raise ConfigError(
                f"an item could be run as code, or changed, in {risk.place}: {shown}\n  next: {risk.remedy}"
            )
    delimiters = set(re.findall(r"<<-?\s*([\w.-]+)", " ".join(written)))
    if all(map(_PLAIN.fullmatch, lines)) and delimiters.isdisjoint(lines):
        return job
    scripts = {script: _unmarked(safe) for script, safe in reading.scripts.items()}
    words = [scripts.get(_marked(word), word) for word in job.command]
    return job.model_copy(update={"command": tuple(words)})


def _marked(word: str) -> str:
    """Give the word as a program would see it. Each other placeholder becomes its name between two marks."""
    names = {name: ITEM if name == "item" else f"\ue000{name}\ue001" for name in placeholders.names_in(word)}
    return placeholders.fill(word, names)


def _unmarked(word: str) -> str:
    return re.sub("\ue000(.*?)\ue001", r"${\1}", word.replace("${", "$${"))


class _Reading:
    def __init__(self, carriers: set[str]) -> None:
        self._carriers = carriers
        self.scripts: dict[str, str] = {}
        """Each script that has the item in it, and the same script reading it from the variable."""

    def risks(self, words: Sequence[str], fed: str = "", *, nested: bool = False) -> Iterator[_Risk]:
        """Look at one command. A wrapper may come first, so any word may be the program that matters."""
        if words[0].startswith(ITEM):
            yield _Risk("the place of the program's name", _PLAIN)
        for position, word in enumerate(words):
            name, before, rest = posixpath.basename(word), words[:position], words[position + 1 :]
            is_program = not before or not before[-1].startswith("--") or before[-1] == "--"
            if name == "printf" and ITEM in "".join(rest[:1]):
                yield _Risk("the format of `printf`", _NO_FORMAT, "write printf '%s\\n' '${item}'")
            if name in _ONLY_DATA and _keeps_the_environment(before) and ITEM not in "".join(before):
                return
            if placeholders.SHELL.fullmatch(name):
                passes_it_on = not nested and _keeps_the_environment(before)
                yield from self._in_shell(name, rest, fed, passes_it_on)
                if any(re.fullmatch(r"-\w*c\w*", one) for one in rest):
                    return
            elif language := next(
                (one for key, one in _INTERPRETERS.items() if re.fullmatch(key, name)), None
            ):
                yield from _in_interpreter(name, *language, rest, fed, nested)
                if rest and re.match(language[0], rest[0]):
                    return
            elif is_program and _FILTERS.fullmatch(name):
                yield from _in_filter(name, rest)
                return
            elif is_program and _JOINERS.fullmatch(name) and not (before and name in _BUILT_IN):
                if ITEM in (code := " ".join([*rest, fed])):
                    yield _Risk(f"the arguments of `{name}`, which parses them", _harmless_in(code))
            elif name == "xargs" and ITEM in fed + "".join(rest):
                yield _Risk("`xargs`, which parses its input", _PLAIN)
            elif name == "env":
                self._carriers |= {one.partition("=")[0] for one in rest if "=" in one and ITEM in one}
                if any(re.match(r"-\w*S|--split-string", one) for one in rest[:2]) and ITEM in "".join(rest):
                    yield _Risk("`env -S`, which parses its argument", _PLAIN)
            elif ITEM in word and before:
                yield from _in_unknown_program(before, word)

    def _in_shell(self, name: str, rest: Sequence[str], fed: str, passes_it_on: bool) -> Iterator[_Risk]:
        position, letters = placeholders.shell_options(rest)
        has_script, reads_input = "c" in letters, "s" in letters
        first, arguments = rest[position] if position < len(rest) else "", rest[position + 1 :]
        if ITEM in "".join(rest[:position]):
            yield _Risk(f"the options of `{name}`", _PLAIN)
        if not has_script:
            if reads_input or first in ("", "/dev/stdin"):
                yield from self._in_script(name, fed, (), False)
            elif first.startswith(ITEM):
                yield _Risk(f"the options of `{name}`", _NO_OPTION, "write ./ in front of ${item}")
            return
        yield from self._in_script(name, first, arguments, passes_it_on)

    def _in_script(
        self, name: str, text: str, arguments: Sequence[str], passes_it_on: bool
    ) -> Iterator[_Risk]:
        if text.lstrip().startswith(ITEM):
            yield _Risk(f"the script of `{name}`, which begins with the item", _NOTHING)
        if ITEM in text and not passes_it_on:
            remedy = f"pass the item after the script, as in {name} -c 'PROGRAM \"$1\"' {name} '${{item}}'"
            yield _Risk(f"the script of `{name}`, which another program runs", _PLAIN, remedy)
        numbers = {str(number) for number, word in enumerate(arguments) if ITEM in word}
        script = Script(text, self._carriers | ({*numbers, *"123456789@*"} if numbers else set()))
        yield from (_Risk(f"{place} in the script of `{name}`", _PLAIN) for place in script.problems)
        inner = _Reading(script.carriers)
        for command in script.commands:
            yield from inner._in_command(command, script.files)
        for variable in re.findall(r"(?:declare|typeset|local) -\w*i\w* (\w+)", text):
            if variable in script.carriers:
                yield _Risk("the shell's arithmetic", _PLAIN)
        if ITEM in text:
            self.scripts[text] = script.with_variable

    def _in_command(self, command: Command, files: Mapping[str, str]) -> Iterator[_Risk]:
        words = list(command.words)
        while words and (words[0] in _KEYWORDS or re.match(r"\w+\+?=", words[0])):
            del words[0]
        joined = " ".join(command.words)
        is_arithmetic = re.search(
            r"\[\[ .* -(eq|ne|[lg][te]|v) |\[\[ -v |(declare|typeset|local) -\w*[in]", joined
        )
        holds_item = ITEM in joined or not self._carriers.isdisjoint(re.findall(r"[A-Za-z_]\w*", joined))
        if re.search(rf"(^| )\w+\[[^] ]*{ITEM}[^ ]*=", joined) or (
            (is_arithmetic or words[:1] == ["let"]) and holds_item
        ):
            yield _Risk("the shell's arithmetic", _PLAIN)
        if not words:
            return
        takes_names = words[0] in ("unset", "read", "export", "declare", "local")
        names = words[1:] if takes_names else words[2:3] * bool(re.match(r"(test|\[|printf) -v ", joined))
        if any(word.startswith(ITEM) for word in names):
            yield _Risk(f"the name that `{words[0]}` takes", _PLAIN)
        yield from self.risks(words, command.input, nested=True)
        # A file that the script has written is as good as a here-document.
        for at, word in enumerate(words):
            if (written := files.get(posixpath.normpath(word))) and at == 0:
                yield _Risk(f"{_unmarked(word)}, which the script writes and then runs", _PLAIN)
            elif written:
                yield from self.risks([*words[:at], "/dev/stdin", *words[at + 1 :]], written, nested=True)


def _keeps_the_environment(wrapper: Sequence[str]) -> bool:
    """Return True if these words are known to run what follows them, with the variable still set."""
    named = [*wrapper[:1], *(word for word in wrapper[1:] if not re.match(r"[-\d]|\w+=", word))]
    programs = map(posixpath.basename, named)
    clears = any(re.match(r"-$|-[iu]|--ignore-environment|--unset", word) for word in wrapper)
    return not clears and all(_WRAPPERS.fullmatch(one) or one == "run" for one in programs)


def _harmless_in(code: str, *, may_be_prose: bool = False) -> re.Pattern[str]:
    if code.lstrip().startswith(ITEM):
        return _NOTHING
    places = (at for at, letter in enumerate(code) if letter == ITEM)
    is_quoted = may_be_prose and all(placeholders.open_quote(code[:at]) for at in places)
    return _PROSE if is_quoted else _PLAIN


def _in_interpreter(
    name: str, option: str, spelling: str | None, rest: Sequence[str], fed: str, nested: bool
) -> Iterator[_Risk]:
    remedy = f"have the code read {spelling or f'the variable {VARIABLE}'}, or give '${{item}}' as an argument after it"
    words, has_code = iter(rest), False
    for word in words:
        if found := re.match(option, word):
            code, has_code = word[found.end() :].removeprefix("=") or next(words, ""), True
            if ITEM in code:
                yield _Risk(f"the code of `{name}`", _harmless_in(code, may_be_prose=not nested), remedy)
            if "py" in name:  # Python alone takes no more options after its code
                return
        elif _OPTION_WITH_VALUE.fullmatch(word):
            next(words, None)
        elif word.startswith(ITEM):
            yield _Risk(f"the options of `{name}`", _NO_OPTION, "write -- in front of '${item}'")
            return
        elif word in ("-", "/dev/stdin"):
            break
        elif word in ("-m", "--") or not word.startswith("-"):
            return
        elif ITEM in word:
            yield _Risk(f"the options of `{name}`", _PLAIN, remedy)
    if ITEM in fed and not has_code:
        yield _Risk(f"the code that `{name}` reads from its input", _harmless_in(fed), remedy)


def _in_filter(name: str, rest: Sequence[str]) -> Iterator[_Risk]:
    words, has_program = iter(rest), False
    for word in words:
        if word in ("--arg", "-v", "-F", "-f"):
            has_program |= word == "-f"
            for _ in range(2 if word == "--arg" else 1):
                if ITEM in next(words, "") and word == "-v":
                    remedy = f'have the program read ENVIRON["{VARIABLE}"]'
                    yield _Risk(f"`{name} -v`, which reads backslashes", _NO_ESCAPE, remedy)
        elif word.startswith("-") and ITEM not in word:
            has_program &= word not in ("-e", "--expression")
        elif not has_program:
            has_program = True
            if ITEM in word:
                remedy = (
                    f"have the program read the variable {VARIABLE}, as awk does with ENVIRON and jq with env"
                )
                yield _Risk(f"the program of `{name}`", _harmless_in(word, may_be_prose=True), remedy)


def _in_unknown_program(before: Sequence[str], word: str) -> Iterator[_Risk]:
    """Judge by its shape whether a word is a command line. `--prompt 'a photo of ${item}'` is none."""
    option, _, value = word.partition("=") if word.startswith("--") else (before[-1], "", word)
    follows_command_option = _COMMAND_OPTION.fullmatch(option)
    is_value = option.startswith("-") or re.match(r"\w+=", word)
    shape = _BEGINS_LIKE_CODE if is_value else _LOOKS_LIKE_CODE
    if follows_command_option and any(posixpath.basename(one) in _TAKE_A_COMMAND for one in before):
        yield _Risk(f"the command after {option}", _harmless_in(value))
    elif (follows_command_option and re.search(r"""[\s"'(]""", value)) or (
        not option.startswith("--") and shape.search(value) and " " in value
    ):
        yield _Risk(f"an argument of `{before[0]}` that looks like code", _PROSE)
