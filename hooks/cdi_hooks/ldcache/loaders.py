"""Plan a request for every loader that the image has."""

from __future__ import annotations

from cdi_hooks.ldcache.glibc import plan_glibc
from cdi_hooks.ldcache.layout import Layout
from cdi_hooks.ldcache.musl import plan_musl
from cdi_hooks.ldcache.request import Request
from cdi_hooks.linux.root import Root
from cdi_hooks.plan import Step


def plan_request(root: Root, request: Request) -> list[Step]:
    layout = Layout(root)
    steps = plan_glibc(root, layout, request) if layout.uses_cache else []
    for machine in layout.musl_machines:
        steps += plan_musl(root, machine, request, with_links=not layout.uses_cache)
    return steps
