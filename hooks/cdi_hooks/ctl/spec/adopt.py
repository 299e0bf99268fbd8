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

    changed = failed = 0
    for folder in filter(os.path.isdir, spec_folders(arguments)):
        with files.locked(folder):
            for file in files_in(folder):
                try:
                    switch = plan(file)
                    _carry_out(switch, "reverted" if arguments.revert else "adopted", writes)
                    changed += switch.after != switch.before
                except HookError as error:
                    say(f"error: {error}")
                    failed += 1
                except OSError as error:
                    say(f"error: {error.filename or file}: {error.strerror}; mend or remove it")
                    failed += 1
            if writes and arguments.revert:
                _discard_orphans(folder)

    if changed and not writes:
        say(f"nothing was written; {'leave out --dry-run' if arguments.revert else 'add --write'}")
    elif not changed and not failed:
        say("nothing to change")
    return 1 if failed else 0


def _carry_out(switch: Switch, verb: str, writes: bool) -> None:
    for note in switch.notes:
        say(f"{switch.file}: {note}")
    if writes:
        switch.apply()
        if switch.after != switch.before:
            print(printable(f"{verb} {switch.file}"))
        return
    old, new = (
        data.decode(errors="replace").splitlines() for data in (switch.before, switch.after)
    )
    for line in difflib.unified_diff(old, new, switch.file, switch.file, lineterm=""):
        print("\t".join(map(printable, line.split("\t"))))


def _discard_orphans(folder: str) -> None:
    for path in files_in(folder, (backup.SUFFIX,)):
        if not os.path.lexists(spec_file := path.removesuffix(backup.SUFFIX)):
            say(f"{spec_file} was removed after it was adopted, and is not brought back")
            os.unlink(path)
