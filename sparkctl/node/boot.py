"""How the boot before this one ended."""

from sparkctl.node import host


def ended_cleanly() -> bool | None:
    """By the login records, which anyone may read, else by the journal."""
    records = host.run(["last", "-x", "-n", "2", "reboot", "shutdown"], timeout=5)
    if (verdict := parse_last(records.out)) is not None:
        return verdict
    journal = host.run(["journalctl", "--system", "-b", "-1", "-n", "20", "-o", "cat", "-q"], timeout=5)
    return "Journal stopped" in journal.out if journal.code == 0 and journal.out.strip() else None


def parse_last(text: str) -> bool | None:
    """Newest first: this boot, and before it either a shutdown or another boot."""
    kinds = [line.split()[0] for line in text.splitlines() if line.startswith(("reboot ", "shutdown "))]
    return kinds[1] == "shutdown" if len(kinds) > 1 and kinds[0] == "reboot" else None
