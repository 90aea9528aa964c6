"""SSH to the nodes, and the typed client of their agents."""

import warnings

# Importing the SSH libraries warns of old ciphers that they still name, which an owner can do nothing about.
warnings.filterwarnings("ignore", message=".*(deprecated|has been moved)", module=r"(asyncssh|paramiko)\.")
