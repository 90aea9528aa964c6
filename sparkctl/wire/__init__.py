"""What the daemon and the agent say to each other: one JSON document on a line."""

VERSION = 1
# With a secret's name after it, stands for its value in argv and env. No user's text can hold a NUL.
SECRET = "\0secret:"
