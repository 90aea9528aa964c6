"""Docker's way of reading options."""

from .images import DockerError

Options = dict[str, list[str]]


def parse(
    words: list[str], valued: str, switches: str, *, stop_at_word: bool = False
) -> tuple[Options, list[str]]:
    """Spellings of one option are joined by `/`, as in `-e/--env`; its values come back under the last."""
    names = {
        name: group.split("/")[-1] for group in f"{valued} {switches}".split() for name in group.split("/")
    }
    takes_value = {group.split("/")[-1] for group in valued.split()}
    options: Options = {}
    others: list[str] = []
    left = list(words)
    while left:
        word = left.pop(0)
        if not word.startswith("-"):
            others.append(word)
            if stop_at_word:
                break
            continue
        flag, equals, value = word.partition("=")
        if flag not in names and all(f"-{letter}" in names for letter in word[1:]) and len(word) > 2:
            left[:0] = [f"-{letter}" for letter in word[1:]]
            continue
        if flag not in names:
            raise DockerError(f"unknown flag: {flag}", 125)
        if names[flag] in takes_value and not equals:
            if not left:
                raise DockerError(f"flag needs an argument: {flag}", 125)
            value = left.pop(0)
        options.setdefault(names[flag], []).append(value)
    return options, others + left


def last(options: Options, name: str, default: str = "") -> str:
    return options.get(name, [default])[-1]
