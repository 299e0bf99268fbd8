"""cdi-hookctl resctrl apply and reset: make the groups match the policy, or remove them."""

from argparse import Namespace

from cdi_hooks.ctl.output import Commands, add_command
from cdi_hooks.ctl.resctrl.host import add_places, open_groups
from cdi_hooks.formats import schemata
from cdi_hooks.resctrl.changes import Change
from cdi_hooks.resctrl.groups import MakeGroup, RemoveGroup, SetSchemata
from cdi_hooks.resctrl.policy import load_policy


def register(commands: Commands) -> None:
    apply = add_command(commands, "apply", "make the groups match the policy", run_apply)
    apply.add_argument("--adopt", action="store_true", help="take over groups of a class's name")
    add_places(apply, "policy")
    reset = add_command(commands, "reset", "remove the groups that cdi-hooks made", run_reset)
    add_places(reset)
    for parser in (apply, reset):
        parser.add_argument("--dry-run", action="store_true", help="only print the difference")


def run_apply(arguments: Namespace) -> int:
    policy = load_policy(arguments.policy)
    with open_groups(arguments, lock=not arguments.dry_run) as groups:
        named = set(map(policy.group, policy.classes))
        changes = [
            groups.plan_removal(x, "it has no class") for x in groups.ours() if x not in named
        ]
        for name in policy.classes:
            changes += groups.plan(policy, name, adopt=arguments.adopt)
        _carry_out(changes, arguments.dry_run)
    return 0


def run_reset(arguments: Namespace) -> int:
    with open_groups(arguments, lock=not arguments.dry_run) as groups:
        _carry_out([groups.plan_removal(x, "reset") for x in groups.ours()], arguments.dry_run)
    return 0


def _carry_out(changes: list[Change], dry_run: bool) -> None:
    for change in changes:
        if not dry_run:
            change.apply()
        print(*_as_diff(change), sep="\n")
    if not changes:
        print("nothing to change")


def _as_diff(change: Change) -> list[str]:
    if isinstance(change, MakeGroup):
        return [f"+ {change.group}", *(f"+   {line}" for line in schemata.lines(change.wanted))]
    if isinstance(change, SetSchemata):
        old = [f"-   {line}" for line in schemata.lines(change.old)]
        return [f"  {change.group}", *old, *(f"+   {line}" for line in schemata.lines(change.new))]
    return [f"- {change.group}" if isinstance(change, RemoveGroup) else f"  {change.action}"]
