"""Lays out the document of `status` for a terminal or a pipe."""

import itertools
import time
from collections.abc import Iterator, Sequence

import click

from sparkctl.cli.output.headline import STATES, headline
from sparkctl.cli.output.layout import fold
from sparkctl.cli.output.problems import Problem, problems_in
from sparkctl.cli.output.progress import time_left
from sparkctl.cli.output.terminal import one_line, paint, table_lines, terminal_size
from sparkctl.documents import Document
from sparkctl.units import GIB, show_moment, show_size, show_time
from sparkctl.wording import counted, items_a_minute, listed

# The command's own line, and the next prompt.
PROMPT_LINES = 2
CLIENTS_SHOWN = 3
ITEM_TEXT_SHOWN = 40


def show_status(document: Document) -> None:
    click.echo("\n".join(status_lines(document, *terminal_size())))


def show_workloads(document: Document) -> None:
    """Print the workloads without the nodes, as an operation does when it ends."""
    columns = terminal_size()[0]
    lines = _opening(document, problems_in(document), columns, None)
    click.echo("\n".join([*lines, *table_lines(_workload_rows(document, brief=False), "  ", columns)]))


def status_lines(document: Document, columns: int | None, height: int | None) -> list[str]:
    """Return as much as fits. To save room, like nodes first share a row, and then like problems a line."""
    problems = problems_in(document)
    longest = max((len(problem.lines) for problem in problems), default=1)
    for brief, most in [(False, None), *((True, count) for count in range(longest, 0, -1))]:
        opening = _opening(document, problems, columns, most)
        workloads = table_lines(_workload_rows(document, brief), "  ", columns)
        workloads += [line for text in gateway_of(document) for line in fold(f"  {text}", columns, "    ")]
        lines = [*opening, *([""] if problems and workloads else []), *workloads, ""]
        lines += table_lines(_node_rows(document, brief), "", columns)
        if document.get("incidents"):
            lines += fold(one_line(_incidents(document["incidents"])), columns, "  ")
        if document.get("survival"):
            lines += fold(f"note: {document['survival']}", columns, "  ")
        if height is None or len(lines) <= height - PROMPT_LINES:
            break
    return lines


def _incidents(incidents: list[Document]) -> str:
    last, count = incidents[0], len(incidents)
    lead = "1 incident in 24h:" if count == 1 else f"{count} incidents in 24h, the last:"
    place = f" on {last['node']}" if last["node"] else ""
    when = show_moment(last["time"], time.time())
    return f"{lead} {last['workload']} at {when}, {last['cause']}{place}; see `sparkctl why`"


def plans_of(document: Document) -> Iterator[str]:
    for workload in document["workloads"]:
        if start := workload.get("start"):
            yield one_line(f"{workload['name']}: {_start(start)}")
    for one in document["operations"]:
        if one["state"] == "running" and (one["kind"] == "sync" or one["headline"].endswith(" --sync")):
            yield one_line(
                f"`{one['headline']}` is fetching files; `sparkctl wait {one['id']}` shows how far it is."
            )
    if lease := document["lease"]:
        yield one_line(_lease(document["profile"], lease))
    for layer in document["layers"]:
        if layer.get("set") and layer["kind"] != "job":
            yield one_line(_trial(layer))
        if layer["kind"] == "added" and layer["lease"]:
            yield one_line(_lease(layer["profile"], layer["lease"]))
    for job in document["jobs"] if document["operation"] else ():
        yield from map(one_line, _job(job))


def _trial(layer: Document) -> str:
    trial = f"{layer['profile']} runs as a trial, with {listed(layer['set'])}"
    if layer.get("set_in_file"):
        up = f"sparkctl up {layer['profile']}{'' if layer['kind'] == 'profile' else ' --add'}"
        return f"{trial}. Its file has that too now, so `{up}` ends the trial without a restart."
    keep = f"`sparkctl releases keep {layer['release']}` writes that into the profile"
    end = ", and `sparkctl back` ends the trial" if layer["kind"] == "profile" else ""
    return f"{trial}. {keep}{end}."


def _job(job: Document) -> Iterator[str]:
    counts = ", ".join(f"{job[state]} {state}" for state in ("done", "failed", "running", "waiting"))
    outlook = [
        job["per_minute"] and items_a_minute(job["per_minute"]),
        job["seconds_left"] and time_left(job["seconds_left"]),
        job["stops"] and f"stops at {show_moment(job['stops'], time.time())}",
    ]
    yield "; ".join(
        filter(None, [f"job {job['id']} ({job['profile']}): {counts}", ", ".join(filter(None, outlook))])
    )
    for item in job["items"]:
        text = f": {item['item'][:ITEM_TEXT_SHOWN]}" if item["item"] else ""
        yield f"item {item['number']} on {item['node']}, for {show_time(int(item['seconds']))}{text}"


def gateway_of(document: Document) -> Iterator[str]:
    """Describe the gateway and its clients, since an unknown client is the usual reason for a slow model."""
    if (gateway := document["gateway"]) is None:
        return
    if gateway["state"] != "up":
        yield "the gateway is not listening; if that lasts more than a few seconds, `sparkctl events` says why"
        return
    busy = sorted(gateway["clients"], key=lambda client: -client["open"])
    users = [f"{client['name']}: {client['open']}" for client in busy if client["open"]]
    more = f", and {len(users) - CLIENTS_SHOWN} more" if users[CLIENTS_SHOWN:] else ""
    parts = [
        counted(gateway["open"], "open request")
        + (f" ({', '.join(users[:CLIENTS_SHOWN])}{more})" if users else ""),
        gateway["held"] and f"{gateway['held']} held",
    ]
    yield one_line(f"gateway at {gateway['url']}: {', '.join(filter(None, parts))}")


def _opening(
    document: Document, problems: Sequence[Problem], columns: int | None, most: int | None
) -> list[str]:
    lines = fold(one_line(headline(document)), columns, "  ")
    lines[0] = "".join(
        paint(part) if index % 2 else part for index, part in enumerate(STATES.split(lines[0]))
    )
    for problem in problems:
        shown = problem.lines[:most]
        if hidden := len(problem.lines) - len(shown):
            shown[-1] += f" (and {hidden} more; --json has all)"
        lines += [line for text in shown for line in fold(f"! {text}", columns, "  ")]
        lines += fold(f"  next: {problem.next}", columns, "    ") if problem.next else []
    return lines + [line for text in plans_of(document) for line in fold(text, columns, "  ")]


def _workload_rows(document: Document, brief: bool) -> list[list[str]]:
    rows = []
    for workload in document["workloads"]:
        name, endpoints = workload["name"] + _layer_label(workload), workload["endpoints"]
        if brief and len(endpoints) > 1:
            endpoints = [endpoints[0], f"and {len(endpoints) - 1} more"]
        tokens = f"{workload['kv_tokens']:,} KV tokens" if workload["kv_tokens"] else ""
        gave_way = f"makes room for {workload['displaced_by']}" if workload["displaced_by"] else ""
        rows.append([name, workload["state"], " ".join(endpoints) or gave_way, tokens])
    return rows


def _layer_label(workload: Document) -> str:
    kind = (workload["layer"] or "").partition(":")[0]
    return f" ({kind})" if kind in ("base", "added", "job") else ""


def _node_rows(document: Document, brief: bool) -> list[list[str]]:
    ranks: dict[str, list[tuple[str, str, int]]] = {node["name"]: [] for node in document["nodes"]}
    for workload in document["workloads"]:
        for rank in workload["ranks"]:
            if rank["state"] != "stopped" and rank["node"] in ranks:
                ranks[rank["node"]].append((workload["name"], rank["state"], rank["rank"]))

    alike: dict[object, list[Document]] = {}
    for node in document["nodes"]:
        likeness = (node["state"], *(rank[:2] for rank in ranks[node["name"]])) if brief else node["name"]
        alike.setdefault(likeness, []).append(node)
    rows = [["NODE", "STATE", "AVAILABLE", "RANKS"]]
    for nodes in alike.values():
        held = (
            f"{name} {state}" if nodes[1:] else f"{name} rank {rank} {state}"
            for name, state, rank in ranks[nodes[0]["name"]]
        )
        rows.append([_names(nodes, document["nodes"]), nodes[0]["state"], _available(nodes), ", ".join(held)])
    return rows


def _names(some: Sequence[Document], nodes: Sequence[Document]) -> str:
    """Name some of the nodes, as in `spark-a, spark-d to spark-p`, by the order of cluster.yaml."""
    groups = itertools.groupby(nodes, some.__contains__)
    runs = ([node["name"] for node in run] for chosen, run in groups if chosen)
    return ", ".join(f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(run) for run in runs)


def _available(nodes: Sequence[Document]) -> str:
    sizes = [node["memory_available"] for node in nodes if node["memory_available"] is not None]
    if len(set(map(show_size, sizes))) > 1:
        return f"{min(sizes) / GIB:.1f}-{show_size(max(sizes))}"
    return show_size(sizes[0]) if sizes else ""


def _start(start: Document) -> str:
    phase = start["phase"] + (f" ({start['fraction']:.0%})" if start["fraction"] else "")
    in_phase, in_all = show_time(int(start["phase_seconds"])), show_time(int(start["seconds"]))
    times = f"{in_phase} in this phase, {in_all} in all"
    if start["seconds_left"] is not None:
        return f"{phase}, {times}, {time_left(start['seconds_left'])}"
    if start["last_seconds"] is not None:
        return f"{phase}, {times}; the last start like it took {show_time(start['last_seconds'])}"
    return f"{phase}, {times}" + ("; a first start may compile its kernels" if start["empty_cache"] else "")


def _lease(profile: str, lease: Document) -> str:
    ends = [f"at {show_moment(lease['ends'], time.time())}"] if lease["ends"] else []
    if not ends and lease["seconds"] is not None:
        ends.append(f"{show_time(lease['seconds'])} after it is ready")
    if (limit := lease["until_idle"]) is not None:
        ends.append(f"after {show_time(limit)} unused ({show_time(int(lease['idle_for']))} so far)")
    going = f"goes back to {lease['back_to']}" if lease["back_to"] else f"stops {profile}"
    return f"sparkctl {going} {' or '.join(ends)}."
