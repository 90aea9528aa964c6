"""The recorder: two threads in the guard's process, since a process of its own would cost twice the memory.

`loop` takes the readings, `sizes` finds the processes that matter, `ring` keeps the entries on disk, and
`requests` reads them for the agent.
"""
