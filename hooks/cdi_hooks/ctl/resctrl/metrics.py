"""A reconcile pass as a Prometheus text file."""

import time
from dataclasses import dataclass

from cdi_hooks.ctl.resctrl.status import Status

_CLASS_GAUGES = {
    "containers": "Running containers of the class.",
    "tasks": "Threads of those containers.",
    "misplaced_tasks": "Threads that the last pass found outside the group.",
    "llc_occupancy_bytes": "L3 cache that the group fills.",
}


@dataclass
class Counters:
    changes: int = 0
    tasks_moved: int = 0


def _family(name: str, summary: str, samples: dict[str, int]) -> str:
    name = f"cdi_hooks_resctrl_{name}"
    kind = "counter" if name.endswith("_total") else "gauge"
    lines = "".join(f"{name}{labels} {value}\n" for labels, value in samples.items())
    return f"# HELP {name} {summary}\n# TYPE {name} {kind}\n{lines}"


def render(status: Status | None, counters: Counters, problems: int) -> str:
    """`status` is None after a pass that could not look at the host."""
    plain = [
        ("last_pass_timestamp_seconds", "When the last pass ended.", int(time.time())),
        ("problems", "What the last pass could not set right.", problems),
        ("changes_total", "Changes made to groups, tasks and records.", counters.changes),
        ("tasks_moved_total", "Threads moved to their class's group.", counters.tasks_moved),
    ]
    if status:
        plain.append(("free_closids", "Groups that can still be made.", status.free_closids))
    text = "".join(_family(name, summary, {"": value}) for name, summary, value in plain)
    for name, summary in _CLASS_GAUGES.items() if status else ():
        # The policy admits no class name that a label would have to escape.
        rows = status.classes if status else []
        values = {f'{{class="{row.name}"}}': getattr(row, name) for row in rows}
        text += _family(name, summary, {k: v for k, v in values.items() if v is not None})
    return text
