"""Which libcuda.so.1 a process in the container gets, by following the loader's search."""

from __future__ import annotations

import os

from cdi_hooks.compat.assess import Assessment
from cdi_hooks.compat.folders import library_path
from cdi_hooks.compat.libcuda import SONAME, Libcuda
from cdi_hooks.formats.nvidia import Version
from cdi_hooks.ldcache.scan import is_usable

PLANNED, AS_IT_IS, RUNNING = "planned", "as it is", "running"


class Loaded:
    """`library` is None where it is the host's and that is not at hand."""

    def __init__(self, side: str, library: Libcuda | None, route: str, cuda: Version | None):
        self.side = side  # host, compat, or image for any other copy
        self.library = library
        self.route = route
        self.cuda = cuda


def find_loaded(assessment: Assessment, when: str) -> Loaded:
    """PLANNED is after this assessment is applied; AS_IT_IS is after update-ldcache alone."""
    root, loaders, host = assessment.root, assessment.loaders, assessment.host()
    winner = assessment.winner if when == PLANNED else None
    hidden = [folder.path for folder in assessment.to_hide()] if when == PLANNED else []
    hidden_inodes = {root.folder_identity(path) for path in hidden}
    mounted = assessment.mounted
    host_folder = os.path.dirname(mounted.path) if mounted and mounted.root is root else ""

    # Folders whose soname link is still to be made, or to be pointed elsewhere.
    promised = {}
    if when != RUNNING:
        promised = {root.folder_identity(host_folder): mounted} if host_folder else {}
        if winner:
            promised[root.folder_identity(winner.folder.path)] = winner.library
    if when == RUNNING:
        searched = loaders.search_when_running(SONAME)
    else:
        compat = [winner.folder.path] if winner else [] if when == PLANNED else None
        searched = loaders.search_after_update(compat, host_folder)

    routes = [("LD_LIBRARY_PATH", path) for path in library_path(assessment.environment)]
    for route, folder in routes + [(loaders.name, path) for path in searched]:
        library = promised.get(root.folder_identity(folder))
        real = root.real_path_of(f"{folder}/{SONAME}")
        if library is None and real and is_usable(root.stat(real)):
            if root.folder_identity(os.path.dirname(real)) in hidden_inodes:
                continue
            library = _known(assessment, real)
        if library and library.is_64_bit:
            return _loaded(assessment, library, route)
    if when == RUNNING:
        return Loaded("none", None, "", None)
    return Loaded("host", mounted, loaders.name, host.cuda)


def _known(assessment: Assessment, path: str) -> Libcuda:
    """The library at `path`, with what has been learned of it already."""
    status = assessment.root.stat(path)
    seen = [library for folder in assessment.folders for library in folder.libraries]
    for library in [*seen, *filter(None, [assessment.mounted])]:
        other = library.root.stat(library.path)
        if status and other and os.path.samestat(status, other):
            return library
    return Libcuda(assessment.root, path)


def _loaded(assessment: Assessment, library: Libcuda, route: str) -> Loaded:
    if library is assessment.mounted:
        return Loaded("host", library, route, assessment.host().cuda)
    if library.outcome.untried and (probe := library.start_probe(assessment.search)):
        library.outcome = probe.outcome()
    is_compat = any(library in folder.libraries for folder in assessment.folders)
    return Loaded("compat" if is_compat else "image", library, route, library.cuda)
