"""The contract between the daemon and its clients: routes, requests, replies and errors.

There is a module for each resource, and this one imports none of them, so that a command loads only what it uses.
A field is named as its JSON key, with `_` after a Python keyword. A field that is added later needs a default.
"""
