"""Which events someone has asked for."""

import json
import re
from typing import NamedTuple


class EventFilter(NamedTuple):
    since: float | None = None
    until: float | None = None
    kinds: tuple[str, ...] = ()
    node: str | None = None

    def as_sql(self) -> tuple[str, list[object]]:
        """Return conditions on the table of events, each beginning with AND, and their values."""
        # A group's events have no node of their own, and name it in their message.
        named = "' ' || json_extract(body, '$.message') || ' ' || ifnull(json_extract(body, '$.workload'), '') || ' '"
        word = self.node and "*[ @(]" + re.sub(r"[*?\[]", r"[\g<0>]", self.node) + "[ :;,)']*"
        conditions: list[tuple[bool, str, list[object]]] = [
            (self.since is not None, "json_extract(body, '$.time') >= ?", [self.since]),
            (self.until is not None, "json_extract(body, '$.time') <= ?", [self.until]),
            (
                bool(self.kinds),
                "json_extract(body, '$.kind') IN (SELECT value FROM json_each(?))",
                [json.dumps(self.kinds)],
            ),
            (bool(word), f"ifnull(json_extract(body, '$.node') = ?, {named} GLOB ?)", [self.node, word]),
        ]
        given = [(sql, values) for is_given, sql, values in conditions if is_given]
        clause = " ".join(f"AND json_valid(body) AND {sql}" for sql, _ in given)
        return clause, [value for _, values in given for value in values]
