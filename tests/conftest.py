import os
import signal

from hypothesis import settings

# A shell starts a background job with Ctrl-C ignored, which every command under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests that ask a daemon from this process must not hand it the developer's SSH agent.
os.environ.pop("SSH_AUTH_SOCK", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
