"""A small profile as text, for tests of the loader."""

PLAIN = "workloads:\n  llm:\n    engine: vllm\n    model: org/name\n    args:\n      - --seed\n      - 7\n"


def llm(line):
    """`line` is the file's fifth."""
    return f"workloads:\n  llm:\n    engine: vllm\n    model: org/name\n    {line}\n"
