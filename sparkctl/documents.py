"""What the daemon answers with, and `--json` prints."""

from typing import Any

Document = dict[str, Any]
