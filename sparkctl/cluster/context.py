"""The objects that hold what the daemon knows. Each has one writer, which its own file names."""

from collections.abc import Callable
from dataclasses import dataclass

from sparkctl.cluster.activity import Activity
from sparkctl.cluster.config_source import ConfigSource
from sparkctl.cluster.event_log import EventLog
from sparkctl.cluster.history import History
from sparkctl.cluster.nodes import Nodes
from sparkctl.cluster.problems import Problems
from sparkctl.home import Home
from sparkctl.store.goals import Goals
from sparkctl.store.store import Store
from sparkctl.tasks import Changes


@dataclass(frozen=True)
class Context:
    home: Home
    now: Callable[[], float]
    """The steady clock. `store.clock` also has the wall clock, for what is shown."""
    store: Store
    goals: Goals
    config: ConfigSource
    nodes: Nodes
    activity: Activity
    events: EventLog
    problems: Problems
    changes: Changes
    """Wakes supervision and the gateway's manager before their next regular look."""
    history: History
