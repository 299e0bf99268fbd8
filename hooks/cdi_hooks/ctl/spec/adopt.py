"""cdi-hookctl spec adopt: switch a node's specs from NVIDIA's hook to ours, and back."""

import difflib
import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from cdi_hooks.cdi import backup, files
from cdi_hooks.cdi.registry import files_in
from cdi_hooks.cdi.switch import Switch, plan_adoption, plan_revert
from cdi_hooks.ctl.output import Commands, add_command
from cdi_hooks.ctl.spec.common import add_hook_flags, add_spec_dir, launcher, say, spec_folders
from cdi_hooks.errors import HookError
from cdi_hooks.report import printable


def register(commands: Commands) -> None:
    summary = "point the specs' nvidia-cdi-hook entries at cdi-hook; shows the diff by default"
    parser = add_command(commands, "adopt", summary, run)
    add_spec_dir(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="change the files, and keep backups")
    mode.add_argument("--dry-run", action="store_true", help="show the diff, even of --revert")
    parser.add_argument("--revert", action="store_true", help="undo the adoption now")
    add_hook_flags(parser)


def run(arguments: Namespace) -> int:
    writes = arguments.write or (arguments.revert and not arguments.dry_run)
    plan: Callable[[str], Switch] = plan_revert
    if not arguments.revert:
        plan = partial(plan_adoption, launcher=launcher(arguments), fuse=arguments.fuse)

    # Nothing is printed until all is done: a closed pipe would stop the work half way.
    done: list[Switch] = []
    errors: list[str] = []
    removed: list[str] = []
    for folder in filter(os.path.isdir, spec_folders(arguments)):
        with files.locked(folder):
            if writes:
                backup.follow_renames(folder)
            for file in files_in(folder):
                try:
                    switch = plan(file)
                    if writes:
                        switch.apply()
                    done.append(switch)
                except HookError as error:
                    errors.append(str(error))
                except OSError as error:
                    errors.append(f"{error.filename or file}: {error.strerror}; mend or remove it")
            for file in backup.orphans(folder) if writes and arguments.revert else ():
                backup.discard(file)
                removed.append(file)

    for message in errors:
        say(f"error: {message}")
    for file in removed:
        say(f"{file} was removed after it was adopted, and is not brought back")
    _report(done, writes=writes, reverts=arguments.revert)
    if not errors and not any(switch.is_change for switch in done):
        say("nothing to change")
    return 1 if errors else 0


def _report(switches: list[Switch], *, writes: bool, reverts: bool) -> None:
    for switch in switches:
        for note in dict.fromkeys(switch.notes):
            say(f"{switch.file}: {note}")
        if not writes:
            _print_diff(switch)
        elif switch.is_change:
            print(printable(f"{'reverted' if reverts else 'adopted'} {switch.file}"))
    if not writes and any(switch.is_change for switch in switches):
        say(f"nothing was written; {'leave out --dry-run' if reverts else 'add --write'}")


def _print_diff(switch: Switch) -> None:
    old, new = (
        data.decode(errors="replace").splitlines() for data in (switch.before, switch.after)
    )
    for line in difflib.unified_diff(old, new, switch.file, switch.file, lineterm=""):
        print("\t".join(map(printable, line.split("\t"))))
