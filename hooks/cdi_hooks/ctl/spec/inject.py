"""cdi-hookctl spec inject: CDI for a runtime that has none."""

import os
from argparse import Namespace

from cdi_hooks.cdi import files, inject, names, requests
from cdi_hooks.cdi.config import Config
from cdi_hooks.cdi.registry import Registry
from cdi_hooks.ctl.output import Commands, add_command
from cdi_hooks.ctl.spec.common import add_spec_dir, say, spec_folders
from cdi_hooks.errors import BadInput, FormatError


def register(commands: Commands) -> None:
    summary = "apply the edits of the devices that a bundle asks for to its config.json"
    parser = add_command(commands, "inject", summary, run)
    parser.add_argument("--bundle", metavar="DIR", required=True, help="the OCI bundle")
    add_spec_dir(parser)
    purpose = "this device, instead of what the bundle asks for; repeats"
    parser.add_argument("--device", metavar="KIND=NAME", action="append", help=purpose)
    purpose = f"annotations that ask for devices; repeats (default: {requests.DEFAULT_PREFIX})"
    parser.add_argument("--annotation-prefix", metavar="PREFIX", action="append", help=purpose)
    purpose = f"the kind of bare names in {requests.VARIABLE} (default: %(default)s)"
    parser.add_argument(
        "--default-kind", metavar="KIND", default=requests.DEFAULT_KIND, help=purpose
    )
    purpose = f"honour {requests.VARIABLE} in a container without CAP_SYS_ADMIN"
    parser.add_argument("--accept-envvar-unprivileged", action="store_true", help=purpose)
    parser.add_argument(
        "--dry-run", action="store_true", help="print the config, and write nothing"
    )


def run(arguments: Namespace) -> int:
    if not arguments.bundle or "" in (arguments.annotation_prefix or ()):
        raise BadInput("--bundle or --annotation-prefix is empty", "give it a value")
    if not names.is_kind(arguments.default_kind):
        raise BadInput(f"--default-kind '{arguments.default_kind}' is no kind", names.KIND_RULE)
    path = os.path.join(arguments.bundle, "config.json")
    data = files.read_regular(path)
    try:
        config = Config(data)
        _edit(config, arguments)
    except FormatError as error:
        raise BadInput(f"cannot use {path}: {error}", "mend it; nothing was changed") from None

    if arguments.dry_run:
        print(config.encode().decode(), end="")
    elif config.values != Config(data).values:
        files.replace(path, config.encode(), expected=data)
    return 0


def _edit(config: Config, arguments: Namespace) -> None:
    if arguments.device:
        request = requests.qualified(arguments.device, "--device")
    else:
        request = requests.requested(
            config,
            arguments.annotation_prefix or [requests.DEFAULT_PREFIX],
            arguments.default_kind,
            accept_unprivileged=arguments.accept_envvar_unprivileged,
        )
    if request.ignored:
        say(f"warning: {request.ignored}")
    if request.devices or request.driver_of:
        registry = Registry(spec_folders(arguments))
        for finding in registry.refusals():
            say(finding)
        inject.apply(config, inject.resolve(registry, request))
