"""cdi-hookctl probe: load one libcuda in the sandbox, as enable-cuda-compat does."""

import os
from argparse import Namespace

from cdi_hooks.compat.libcuda import Libcuda
from cdi_hooks.ctl.output import Commands, add_command, print_json, print_table
from cdi_hooks.ldcache.loaders import Loaders
from cdi_hooks.linux.root import Root


def register(commands: Commands) -> None:
    summary = "load a libcuda in the sandbox and show its CUDA level and note"
    parser = add_command(commands, "probe", summary, run, with_json=True)
    parser.add_argument("library", metavar="FILE")


def run(arguments: Namespace) -> int:
    with Root("/") as root:
        library = Libcuda(root, os.path.realpath(arguments.library, strict=True))
        probe = library.start_probe(Loaders(root).search_folders())
        outcome = probe.outcome() if probe else library.outcome
    facts = {
        "path": library.path,
        "driver": library.version and str(library.version),
        "cuda": outcome.cuda and str(outcome.cuda),
        "branches": library.note and library.note.branches,
        "problem": outcome.failure or outcome.untried or None,
    }
    if arguments.json:
        print_json(facts)
    else:
        print_table(row for row in facts.items() if row[1] is not None)
    return 0 if outcome.cuda else 1
