"""cdi-hookctl resctrl status: each class's ways, bandwidth and containers."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from cdi_hooks.ctl.output import Commands, add_command, print_json, print_table
from cdi_hooks.ctl.resctrl import host
from cdi_hooks.formats.schemata import Schemata
from cdi_hooks.linux import resctrl
from cdi_hooks.linux.resctrl import Bandwidth, Hardware
from cdi_hooks.report import printable
from cdi_hooks.resctrl.allocation import MBPS_PER_AMD_UNIT
from cdi_hooks.resctrl.groups import Groups
from cdi_hooks.resctrl.policy import Policy, load_policy
from cdi_hooks.resctrl.survey import Survey

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_HEADINGS = (
    "CLASS",
    "STATE",
    "WAYS (LOWEST FIRST)",
    "BANDWIDTH",
    "CONTAINERS",
    "L3 USED",
    "MISPLACED",
)


@dataclass
class ClassStatus:
    name: str
    group: str
    state: str
    schemata: Schemata
    containers: int
    tasks: int
    misplaced_tasks: int
    llc_occupancy_bytes: int | None


@dataclass
class Status:
    mount: str
    bandwidth_unit: str | None
    free_closids: int
    classes: list[ClassStatus]
    retired_groups: list[str]
    other_groups: list[str]
    problems: list[str]


def register(commands: Commands) -> None:
    summary = "draw each class's cache ways, with its bandwidth and containers"
    parser = add_command(commands, "status", summary, run, with_json=True)
    parser.add_argument(
        "--watch", metavar="SECONDS", nargs="?", type=host.seconds, const=2.0, help="default: 2"
    )
    host.add_places(parser, "policy", "cgroups")


def run(arguments: Namespace) -> int:
    while True:
        policy = load_policy(arguments.policy)
        with host.open_groups(arguments, lock=False) as groups:
            status = describe(policy, groups, host.survey(arguments, policy, groups))
        if arguments.json and arguments.watch:
            print(json.dumps(asdict(status)))
        elif arguments.json:
            print_json(asdict(status))
        else:
            print(end=_CLEAR_SCREEN if arguments.watch and sys.stdout.isatty() else "")
            _draw(status, groups.hardware)
        if not arguments.watch:
            return 0
        sys.stdout.flush()
        time.sleep(arguments.watch)


def describe(policy: Policy, groups: Groups, survey: Survey) -> Status:
    mount, bandwidth, ours = groups.mount, groups.hardware.bandwidth, groups.ours()
    classes = []
    for name, tally in survey.tallies.items():
        group = policy.group(name)
        exists = group in ours
        state = "drifted" if tally.has_drifted else "ready" if exists else "absent"
        row = ClassStatus(
            name,
            group,
            "blocked" if tally.problem else state,
            mount.schemata(group) if exists else {},
            len(tally.containers),
            sum(len(container.tids) for container in tally.containers),
            tally.misplaced,
            mount.occupancy(group) if exists else None,
        )
        classes.append(row)
    return Status(
        mount.path,
        bandwidth.unit if bandwidth else None,
        mount.group_limit() - len(mount.groups()),
        classes,
        sorted(set(ours) - {row.group for row in classes}),
        survey.foreign,
        survey.problems,
    )


def _by_value(values: dict[int, int]) -> Iterator[tuple[str, int]]:
    """Each distinct value, with its ids unless all agree."""
    distinct = dict.fromkeys(values.values())
    for value in distinct:
        ids = ",".join(str(cache_id) for cache_id in values if values[cache_id] == value)
        yield (f" (id {ids})" if len(distinct) > 1 else ""), value


def _rate(value: int, bandwidth: Bandwidth) -> str:
    if bandwidth.unit == resctrl.PERCENT:
        return f"{value}%"
    if value >= bandwidth.maximum:
        return "unlimited"
    return f"{value * (1 if bandwidth.unit == resctrl.MBPS else MBPS_PER_AMD_UNIT)} MB/s"


def _rows(row: ClassStatus, hardware: Hardware) -> Iterator[tuple[object, ...]]:
    drawings = [
        f"{resource} {''.join('.#'[mask >> way & 1] for way in range(cache.ways))}{ids}"
        for resource, cache in hardware.caches.items()
        for ids, mask in _by_value(row.schemata.get(resource, {}))
    ] or ["-"]
    limits = hardware.bandwidth
    rates = [_rate(x, limits) + ids for ids, x in _by_value(row.schemata.get("MB", {})) if limits]
    used = "-" if row.llc_occupancy_bytes is None else f"{row.llc_occupancy_bytes / 2**20:.1f} MiB"
    rate = ", ".join(rates) or "-"
    yield row.name, row.state, drawings[0], rate, row.containers, used, row.misplaced_tasks
    for drawing in drawings[1:]:
        yield "", "", drawing, "", "", "", ""


def _draw(status: Status, hardware: Hardware) -> None:
    print_table([_HEADINGS, *(line for row in status.classes for line in _rows(row, hardware))])
    notes = [f"Free CLOSIDs: {status.free_closids}"]
    if status.retired_groups:
        notes.append(f"Our groups with no class: {', '.join(status.retired_groups)}")
    if status.other_groups:
        notes.append(f"Other tools' groups: {', '.join(status.other_groups)}")
    notes += [f"Problem: {problem}" for problem in status.problems]
    print("", *map(printable, notes), sep="\n")
