"""The flags of update-ldcache."""

from __future__ import annotations

from cdi_hooks.container import Container
from cdi_hooks.errors import BadInput, FormatError
from cdi_hooks.flags import Flag, Options
from cdi_hooks.formats import ldconf
from cdi_hooks.hook import Hook
from cdi_hooks.ldcache.loaders import Loaders
from cdi_hooks.ldcache.request import DRIVER, Request
from cdi_hooks.plan import Note, Step


def checked_folder(flag: str, path: str) -> str:
    try:
        return ldconf.clean_folder(path)
    except FormatError as error:
        remedy = "give a plain absolute path in the container, like /usr/lib64"
        raise BadInput(f"--{flag} '{path}' {error}", remedy) from None


class UpdateLdcache(Hook):
    flags = (
        Flag("folder", "DIR", "a folder of libraries in the container", is_list=True),
        Flag("ldconfig-path", "FILE", "accepted and unused: no ldconfig is run"),
    )

    def __init__(self, options: Options) -> None:
        self.request = Request(DRIVER, [checked_folder("folder", p) for p in options.all("folder")])

    def plan(self, container: Container) -> list[Step]:
        return self.absent_folders(container) + Loaders(container.root()).plan([self.request])

    def absent_folders(self, container: Container) -> list[Step]:
        return [
            Note(f"{path} is not a folder in this container")
            for path in self.request.folders
            if not container.root().folder_identity(path)
        ]


HOOK = UpdateLdcache
