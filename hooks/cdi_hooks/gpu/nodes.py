"""The GPUs that a container is given, known by its device nodes."""

from __future__ import annotations

import os
import stat

from cdi_hooks.container import Container

_NVIDIA_MAJOR = 195


def _number_in(path: str) -> int | None:
    number = path.removeprefix("/dev/nvidia")
    return int(number) if number.isascii() and number.isdigit() and len(number) < 4 else None


def device_paths(container: Container) -> list[str]:
    """The nodes in its /dev, and those that a bundle that is not running will get."""
    paths = [f"/dev/{name}" for name in container.root().names_in("/dev")]
    if config := container.config_if_readable():
        paths += config.device_paths + [mount.destination for mount in config.mounts]
    return [path for path in dict.fromkeys(paths) if path.startswith("/dev/")]


def given_minors(container: Container) -> list[int]:
    minors = set()
    for path in device_paths(container):
        if (number := _number_in(path)) is not None:
            # A node can be given under another name, and then its number is what counts.
            node = container.root().stat(path)
            if node and stat.S_ISCHR(node.st_mode) and os.major(node.st_rdev) == _NVIDIA_MAJOR:
                number = os.minor(node.st_rdev)
            minors.add(number)
    return sorted(minors)


def driver_nodes(container: Container) -> list[str]:
    """The driver's nodes that the runtime made. One from the image could be any device."""
    root = container.root()
    return [
        path
        for path in device_paths(container)
        if path.startswith("/dev/nvidia") and path.count("/") == 2 and root.is_mounted(path)
        if (node := root.stat(path, follow=False)) and stat.S_ISCHR(node.st_mode)
    ]
