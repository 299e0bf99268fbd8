"""Every loader that an image has: where they search, and the plan for requests to them."""

from __future__ import annotations

from cdi_hooks.ldcache.glibc import Glibc
from cdi_hooks.ldcache.layout import Layout
from cdi_hooks.ldcache.request import COMPAT, DRIVER, DROP_IN_FOLDER, MAX_FOLDERS, Request
from cdi_hooks.linux.root import Root
from cdi_hooks.plan import Step, sweep


class Loaders:
    """Reads the conf and the cache once, and is good for one plan."""

    def __init__(self, root: Root) -> None:
        self._root = root
        layout = Layout(root)
        self._glibc = Glibc(root, layout) if layout.uses_cache else None
        self._musls = []
        if layout.musl_machines:
            from cdi_hooks.ldcache.musl import Musl

            self._musls = [Musl(root, machine) for machine in layout.musl_machines]
        self.name = "ld.so.cache" if self._glibc else "musl's path file"

    def plan(self, requests: list[Request]) -> list[Step]:
        steps = sweep(self._root, "/etc", DROP_IN_FOLDER)
        steps += self._glibc.plan(requests) if self._glibc else []
        for musl in self._musls:
            steps += musl.plan(requests, with_links=self._glibc is None)
        return steps

    def scan_ahead(self, request: Request) -> None:
        """Do now the part of `plan` that compat's choice has no bearing on."""
        if self._glibc:
            self._glibc.scan_ahead(request)

    def image_folders(self) -> list[str]:
        """Searched by the image's own doing."""
        folders = self._glibc.image_folders() if self._glibc else []
        return folders + [folder for musl in self._musls for folder in musl.image_folders()]

    def driver_folders(self) -> list[str]:
        if self._glibc:
            return self._glibc.drop_ins[DRIVER].requested
        return self._musls[0].ours[DRIVER]

    def search_folders(self) -> list[str]:
        """Where libraries other than compat's are looked for."""
        return (self.driver_folders() + self.image_folders())[:MAX_FOLDERS]

    def cached_folders(self, name: str) -> list[str]:
        """Where the cache has `name`, less what our compat drop-in put there."""
        if not self._glibc:
            return []
        ours = self._glibc.drop_ins[COMPAT].requested
        return [folder for folder in self._glibc.cached_folders(name) if folder not in ours]

    def search_when_running(self, name: str) -> list[str]:
        if self._glibc:
            return self._glibc.cached_folders(name) + self._glibc.layout.system_folders
        return self._musls[0].search

    def search_after_update(self, compat: list[str] | None, driver_folder: str) -> list[str]:
        """The order once update-ldcache has run. `compat` is None to keep the last choice."""
        if self._glibc:
            return self._glibc.search_after_update(compat, driver_folder)
        musl = self._musls[0]
        compat = musl.ours[COMPAT] if compat is None else compat
        return [*compat, *filter(None, [driver_folder]), *musl.image_folders()]
