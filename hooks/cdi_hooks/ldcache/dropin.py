"""One of our two files in ld.so.conf.d, which is also the record of what was last decided."""

from __future__ import annotations

from cdi_hooks.formats import ldconf
from cdi_hooks.ldcache.conf import MAX_CONF_BYTES
from cdi_hooks.ldcache.request import DROP_IN_FOLDER, bounded
from cdi_hooks.linux.root import Root
from cdi_hooks.plan import Step, set_file

_HEADING = "# Written by cdi-hook at each container start."
# Moving such a folder forward would carry its unrelated libraries along.
_ALREADY_SEARCHED = "# searched already: "
_REJECTED = "# rejected: "
_RELEASE = "# release: "


class DropIn:
    def __init__(self, root: Root, role: str) -> None:
        self.path = f"{DROP_IN_FOLDER}/{role}"
        self.data = root.read(self.path, MAX_CONF_BYTES)
        text = (self.data or b"").decode("utf-8", "surrogateescape")

        def marked(mark: str) -> list[str]:
            return [line.removeprefix(mark) for line in text.split("\n") if line.startswith(mark)]

        data = self.data or b""
        self.listed = ldconf.folders(data)
        self.requested = ldconf.folders(data.replace(_ALREADY_SEARCHED.encode(), b""))
        # Compat folders that the image's conf names, and that stay out of the cache.
        self.rejected = [
            path for path in marked(_REJECTED) if path.startswith("/") and "\0" not in path
        ]
        bounded(self.requested + self.rejected, self.path)
        # Which of several releases in compat's folder was chosen.
        self.release = "".join(marked(_RELEASE)[:1])

    def update(
        self, requested: list[str], searched: list[str], rejected: list[str], release: str
    ) -> list[Step]:
        self.requested, self.rejected, self.release = requested, rejected, release
        self.listed = [path for path in requested if path not in searched]
        lines = [_ALREADY_SEARCHED * (path in searched) + path for path in requested]
        lines += [_REJECTED + path for path in rejected] + [_RELEASE + release] * bool(release)
        if not lines:
            return set_file(self.path, self.data, None, "no folder is asked for now")
        reason = f"names {', '.join(requested)}" if requested else f"rejects {', '.join(rejected)}"
        data = ldconf.serialize([_HEADING, *lines])
        return set_file(self.path, self.data, data, reason, optional=True)
