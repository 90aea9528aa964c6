"""Follows a job's item through a shell script: into which commands it goes, and how each place must spell it."""

import posixpath
import re
from dataclasses import dataclass, field

ITEM = "\0"
"""Stands for the item. No command can have this character of its own."""
VARIABLE = "SPARKCTL_ITEM"

_REFERENCE = f"${{{VARIABLE}}}"
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_HERE_DOCUMENT = re.compile(r"\d*<<(?!<)(-?)[ \t]*((?:'[^']*'|\"[^\"]*\"|\\.|[^\s;&|<>()])+)")
_REDIRECTION = re.compile(r"\d*(<<<|[<>]&|>>|>\||<>|[<>])[ \t]*|&>>?[ \t]*")
_ARITHMETIC = re.compile(r"\$?\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\$\[[^]]*\]")
_BRACES = re.compile(r"\$\{(?:[^{}]|\{[^{}]*\})*\}")
_ESCAPED_TEXT = re.compile(r"\$'(?:\\.|[^'\\])*'", re.DOTALL)
_FUNCTION = re.compile(r"([\w-]+)[ \t]*\([ \t]*\)|function[ \t]+([\w-]+)")
_PARAMETERS = set("123456789@*")
_PRINTERS, _GROUP_ENDS = {"echo", "printf"}, {"}", "done", "fi", "esac"}
_WORD_ENDS = " \t\n;&|<>()"


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    """Without their quotes, and with `ITEM` wherever the item's text would be."""
    input: str = ""
    """What it reads from a here-document or a pipe, as far as that is known."""
    is_piped: bool = False
    reads: str = ""
    writes: str = ""
    """The files after its `<` and its `>`."""


def _is_inside_case(commands: list[Command]) -> bool:
    """There a `)` ends a pattern."""
    names = [word for command in commands for word in command.words[:1]]
    return names.count("case") > names.count("esac")


class Script:
    """`carriers` are the variables and parameters that hold the item. Each that is assigned from one is added."""

    def __init__(self, text: str, carriers: set[str]) -> None:
        self.carriers, known = carriers, -1
        while known < len(carriers):  # a loop or a function may use a variable above the line that sets it
            known = len(carriers)
            self._read(text)

    def _read(self, text: str) -> None:
        self.commands: list[Command] = []
        self.problems: list[str] = []
        """The places in which no spelling would keep the item as it is."""
        self._text, self._at = text, 0
        self._spellings: dict[int, str] = {}
        self._awaiting: list[tuple[Command, str, str]] = []
        self._read_commands("")
        self.files: dict[str, str] = {}
        """What the script writes to each file that gets the item."""
        for at, command in enumerate(self.commands):
            command.input += self._printed_by(at - 1) if command.is_piped and at else ""
            command.input += self.files.get(posixpath.normpath(command.reads), "")
            copies = command.words[1:] if command.words[:1] == ["tee"] else []
            copies_text = {"cat", "tee", *_PRINTERS, *_GROUP_ENDS}.issuperset(command.words[:1])
            if copies_text and ITEM in (printed := self._printed_by(at)):
                self.files |= {posixpath.normpath(one): printed for one in (command.writes, *copies) if one}
                self.files.pop("/dev/null", None)
            if command.words == ["exec"]:
                for later in self.commands[at + 1 :]:
                    later.input += command.input

    def _printed_by(self, at: int) -> str:
        """Another program's name stays in, since its output need not begin with its argument."""
        first = 0 if _GROUP_ENDS.intersection(self.commands[at].words[:1]) else at
        words = [word for one in self.commands[first : at + 1] for word in (*one.words, one.input)]
        return " ".join(words[words[0] in _PRINTERS or len(words) == 2 :])

    @property
    def with_variable(self) -> str:
        """The script with a reference to the variable in each of the item's places."""
        return "".join(self._spellings.get(at, letter) for at, letter in enumerate(self._text))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _is_at(self, *starts: str) -> bool:
        return self._text.startswith(starts, self._at)

    def _holds_item(self, text: str) -> bool:
        names = re.findall(r"[A-Za-z_]\w*|(?<=[${])[\d@*]", text)
        return ITEM in text or not self.carriers.isdisjoint(names)

    def _read_commands(self, closer: str) -> str:
        """Read up to `closer`, and return `ITEM` if what these commands print may hold the item."""
        first, command = len(self.commands), Command()
        while self._at < len(self._text):
            letter = self._text[self._at]
            if letter == closer and not (
                letter == ")" and _is_inside_case([*self.commands[first:], command])
            ):
                break
            if letter in " \t" or self._is_at("\\\n"):
                self._at += 1 + (letter == "\\")
            elif letter == "#":
                end = self._end_of_line()
                self._spellings |= {at: "" for at in range(self._at, end) if self._text[at] == ITEM}
                self._at = end
            elif found := self._take(_HERE_DOCUMENT):
                self._awaiting.append((command, found[1], found[2]))
            elif self._is_at("<(", ">("):
                self._at += 2
                command.words.append("/dev/stdin")
                command.input += self._read_commands(")")
            elif found := self._take(_REDIRECTION):
                target = self._read_word(closer)
                command.input += target if found[1] == "<<<" else ""
                command.reads = target if found[1] == "<" else command.reads
                command.writes = target if re.match(r"[1&]?>(?!&)", found[0]) else command.writes
            elif self._is_at("((") and (found := self._take(_ARITHMETIC)):
                self._note_arithmetic(found[0])
            elif letter in _WORD_ENDS:
                command = self._after_operator(command)
            else:
                command.words.append(self._read_word(closer))
        self._end(command)
        self._at += 1
        return ITEM * any(ITEM in "".join([*one.words, one.input]) for one in self.commands[first:])

    def _after_operator(self, command: Command) -> Command:
        is_pipe, letter = self._is_at("|") and not self._is_at("||"), self._text[self._at]
        self._at += 2 if self._is_at("||", "&&", "|&") else 1
        self._end(command)
        if letter == "\n":
            self._read_here_documents()
        elif letter == "(":
            self._read_commands(")")
        return Command(is_piped=is_pipe or (command.is_piped and not command.words))

    def _end(self, command: Command) -> None:
        words = command.words
        if words or command.input:
            self.commands.append(command)
        self.carriers |= {found[1] for word in words if ITEM in word and (found := _ASSIGNMENT.match(word))}
        if "printenv" in words:
            command.input += ITEM * self._holds_item(" ".join(words))
        if reader := next((word for word in words if word in ("read", "mapfile", "readarray")), None):
            self.carriers |= set(words[words.index(reader) + 1 :]) if self._holds_item(self._text) else set()
        elif ITEM in "".join(words):
            functions = {found[1] or found[2] for found in _FUNCTION.finditer(self._text)}
            self.carriers |= _PARAMETERS if words[0] == "set" or functions & set(words) else set()
            self.carriers |= set(re.findall(r"(?:\bfor|\bprintf -v) (\w+)", " ".join(words)))

    def _end_of_line(self) -> int:
        return end if (end := self._text.find("\n", self._at)) >= 0 else len(self._text)

    def _read_here_documents(self) -> None:
        awaiting, self._awaiting = self._awaiting, []
        for command, dash, written in awaiting:
            delimiter = re.sub(r"""['"\\]""", "", written)
            last_line = re.compile("^" + "\t*" * bool(dash) + re.escape(delimiter) + "$", re.MULTILINE)
            found = last_line.search(self._text, self._at)
            end, after = found.span() if found else (len(self._text),) * 2
            if delimiter == written:
                command.input += self._read_quoted("", end)
            elif ITEM in (body := self._text[self._at : end]):
                self.problems.append("a here-document whose delimiter is in quotes")
            else:
                command.input += body
            self._at = min(after + 1, len(self._text))

    def _read_word(self, closer: str) -> str:
        word = ""
        while self._at < len(self._text) and (letter := self._text[self._at]) not in _WORD_ENDS + closer:
            if letter == "'":
                end = end if (end := self._text.find("'", self._at + 1)) >= 0 else len(self._text)
                places = (at for at in range(self._at, end) if self._text[at] == ITEM)
                self._spellings |= dict.fromkeys(places, f"'\"{_REFERENCE}\"'")
                word, self._at = word + self._text[self._at + 1 : end], end + 1
            elif letter == '"':
                self._at += 1
                word += self._read_quoted('"', len(self._text))
                self._at += 1
            elif found := self._take(_ESCAPED_TEXT):
                self.problems += ["$'...'"] * (ITEM in found[0])
                word += found[0][2:-1]
            else:
                word += self._read_piece(f'"{_REFERENCE}"')
        return word

    def _read_quoted(self, closer: str, end: int) -> str:
        text = ""
        while self._at < end and self._text[self._at] != closer:
            text += self._read_piece(_REFERENCE)
        return text

    def _read_piece(self, spelling: str) -> str:
        """Read one character, or one expansion."""
        if self._is_at("\\" + ITEM, "$" + ITEM):
            self.problems.append(f"a word that has {self._text[self._at]} just before it")
        if self._is_at("$((", "$[") and (found := self._take(_ARITHMETIC)):
            self._note_arithmetic(found[0])
            return "0"
        if found := self._take(_BRACES):
            name = _NAME.match(found[0], 2)
            rest = found[0][name.end() if name else 2 :]
            is_worked_out = re.match(r"[\[!]|:[^-=?+]|@P", rest) and (self._holds_item(rest) or "@P" in rest)
            self.problems += ["${...}"] * bool(ITEM in rest or is_worked_out)
            return ITEM if self._holds_item(found[0]) else "$"
        letter, self._at = self._text[self._at], self._at + 1
        if letter == ITEM:
            self._spellings[self._at - 1] = spelling
        elif letter == "\\":
            self._at += 1
            return self._text[self._at - 1 : self._at]
        elif letter == "`":
            start, printed = self._at, self._read_commands("`")
            # The shell takes a layer of backslashes away first, so the quotes are not where they seem.
            if ITEM in (inside := self._text[start : self._at]) and re.search(r'\\["`\\$]', inside):
                self.problems.append("backquotes with a backslash")
            return printed
        elif letter == "$" and self._is_at("("):
            self._at += 1
            return self._read_commands(")")
        elif letter == "$" and (found := self._take(_NAME)):
            return ITEM if found[0] in self.carriers else "$"
        return letter

    def _note_arithmetic(self, text: str) -> None:
        """Note arithmetic on the item, in which bash runs what stands in an array's brackets."""
        self.problems += ["arithmetic"] * self._holds_item(text)
