"""The documents that `status`, `logs` and `releases` print. Nothing here changes what runs."""
