"""Turns the one wanted state of database formats 1 and 2 into the layers of format 3.

It works on the stored JSON, so that later changes to the records cannot change it.
"""

import json
import sqlite3
from typing import Any

Json = dict[str, Any]


def convert(database: sqlite3.Connection) -> None:
    old = _Old(database)
    wanted, layers = old.setting("wanted"), {}
    if wanted:
        layers = {"profile": old.active(wanted), "base": old.base(wanted)}
    for number, phase, text in database.execute("SELECT * FROM operations").fetchall():
        body = json.loads(text)
        by_itself = "lease" if body["kind"] == "return" else "recovery"
        body["origin"] = by_itself if body.get("automatic") or body["kind"] == "recovery" else "user"
        body["accepted"] = True
        if phase == "done":
            failure = body.get("failure")
            body |= {
                "outcome": "failed" if failure else "succeeded",
                "error": failure,
                "exit": int(bool(failure)),
            }
        else:
            body |= old.unfinished(number, phase, body, layers)
        database.execute("UPDATE operations SET body = ? WHERE id = ?", (json.dumps(body), number))
    database.execute("DELETE FROM settings WHERE key IN ('wanted', 'lease')")
    kept = {key: layer for key, layer in layers.items() if layer}
    database.execute("INSERT INTO settings VALUES ('layers', ?)", (json.dumps(kept),))


class _Old:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def setting(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def release(self, state: Json) -> Any:
        return json.loads(
            self._db.execute("SELECT body FROM releases WHERE id = ?", (state["release"],)).fetchone()[0]
        )

    def workloads(self, state: Json | None, *, in_base: bool) -> list[Json]:
        found = self.release(state)["workloads"] if state else ()
        return [placed for placed in found if placed.get("in_base", False) == in_base]

    def layer(self, state: Json | None, lease: Json | None) -> Json | None:
        if state is None:
            return None
        own = {placed["name"] for placed in self.workloads(state, in_base=False)}
        down = [name for name in state.get("down", ()) if name in own]
        return state | {"down": down, "lease": lease, "previous": lease and lease["back_to"]}

    def active(self, state: Json) -> Json | None:
        if self.release(state).get("job") or (layer := self.layer(state, self.setting("lease"))) is None:
            return None
        bodies = (
            json.loads(text) for (text,) in self._db.execute("SELECT body FROM operations ORDER BY id DESC")
        )
        arrivals = (one for one in bodies if (one.get("target") or {}).get("release") == state["release"])
        earlier = (
            one["previous"] for one in arrivals if one.get("previous") and one["kind"] in ("up", "rollback")
        )
        stored = {number for (number,) in self._db.execute("SELECT id FROM releases")} - {state["release"]}
        usable = (one for one in earlier if one["release"] in stored and not self.release(one).get("job"))
        return layer | {"previous": layer["previous"] or next(usable, None)}

    def base(self, state: Json) -> Json | None:
        """Give the `base` workloads that a release holds a release of their own."""
        if not (workloads := self.workloads(state, in_base=True)):
            return None
        name, nodes = (self.setting("cluster") or {}).get("base") or "base", _nodes(workloads)
        hosts = {node: host for node, host in self.release(state).get("hosts", {}).items() if node in nodes}
        body = json.dumps({"profile": name, "role": "base", "workloads": workloads, "hosts": hosts})
        number = self._db.execute(
            "INSERT INTO releases (created, profile, used, trial, mark, role, body) "
            "SELECT created, ?, used, 0, nullif(mark, 'bad'), 'base', ? FROM releases WHERE id = ?",
            (name, body, state["release"]),
        ).lastrowid
        down = [placed["name"] for placed in workloads if placed["name"] in state.get("down", ())]
        return {"release": number, "down": down, "down_until_up": down, "skip": state.get("skip", [])}

    def unfinished(self, number: int, phase: str, body: Json, layers: dict[str, Json | None]) -> Json:
        """Return the fields with which an operation goes on. A job's layer is moved into `layers`."""
        target, fallback = body.get("target"), body.get("fallback")
        states = list(filter(None, [target, fallback, body.get("previous")]))
        workloads = [placed for state in states for placed in self.release(state)["workloads"]]
        key, before = "profile", self.layer(fallback, body.get("previous_lease"))
        if body["kind"] == "run":
            workloads.append(self.release(target or {})["job"])
            self._db.execute("UPDATE items SET operation = ?", (number,))
            has_a_profile = fallback and not self.release(fallback).get("job")
            key, layers["profile"], before = f"job:{number}", before if has_a_profile else None, None
            layers[key] = None if phase == "reverting" else self.layer(target, None)
        only = body["options"].get("only")
        if only is None or body["kind"] == "down":
            only = list(dict.fromkeys(placed["name"] for placed in workloads))
        return {
            "layers": {key: self.layer(target, body.get("lease"))},
            "before": {key: before},
            "own": [key],
            "claim": {"nodes": _nodes(workloads), "workloads": only, "layers": [key]},
            "options": body["options"] | {"only": only},
            "can_revert": fallback is not None,
        }


def _nodes(workloads: list[Json]) -> list[str]:
    return list(dict.fromkeys(node["name"] for placed in workloads for node in placed["nodes"]))
