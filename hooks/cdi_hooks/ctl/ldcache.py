"""cdi-hookctl ldcache: list a root's ld.so.cache, for images that have no ldconfig."""

from argparse import Namespace

from cdi_hooks.ctl.output import Commands, add_command, print_json, print_table
from cdi_hooks.errors import FormatError, HookError
from cdi_hooks.formats import ldcache
from cdi_hooks.ldcache.glibc import CACHE, MAX_CACHE_BYTES
from cdi_hooks.linux.root import Root


def register(commands: Commands) -> None:
    summary = "list a root's ld.so.cache; of one name, the loader takes the first that fits"
    parser = add_command(commands, "ldcache", summary, run, with_json=True)
    parser.add_argument("root", metavar="ROOT", help="a root folder, or /proc/PID/root")
    parser.add_argument("prefix", metavar="PREFIX", nargs="?", default="", help="such as libcuda")


def run(arguments: Namespace) -> int:
    with Root(arguments.root) as root:
        data = root.read(CACHE, MAX_CACHE_BYTES)
    try:
        if data is None:
            raise FormatError("it is missing")
        entries = ldcache.parse(data)
    except FormatError as error:
        cause = f"cannot use {CACHE} in {arguments.root}: {error}"
        raise HookError(cause, "'cdi-hook update-ldcache --root ROOT' writes one") from None

    rows = [
        {
            "name": entry.name,
            "abi": ldcache.ABI_NAMES.get(entry.flags & ldcache.ABI_MASK, hex(entry.flags)),
            "path": entry.path,
        }
        for entry in entries
        if entry.name.startswith(arguments.prefix)
    ]
    if arguments.json:
        print_json(rows)
    else:
        print_table(list(row.values()) for row in rows)
    return 0
