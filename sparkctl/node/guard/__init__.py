"""The memory guard: one process on each node, for as long as a rank runs there.

`decision` says what to do, `escalation` remembers what was done, `actions` does it, and `loop` ties them to the
node. The agent speaks to it through files: `lifecycle` for its settings and life, `records` for its reports.
"""
