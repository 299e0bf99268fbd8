"""make demo: start one container with and without the hooks, and show what it loads and why."""

import tempfile
from pathlib import Path

from tests.support import compiled, nvidia
from tests.support.containers import Image, hook_entry
from tests.support.downloads import Unavailable
from tests.support.trees import Tree


def find_libraries(scratch):
    try:
        return nvidia.libcuda(535), nvidia.libcuda(470), nvidia.libcuda(575)
    except Unavailable as error:
        print(f"NVIDIA's libraries cannot be fetched, so these are STAND-INS.\n({error})")
    note = compiled.compat_note("12.9", [535, 550, 560, 565, 570, 575])
    return (
        scratch.write("libcuda.so.535.261.03", compiled.stand_in_libcuda(12020)),
        scratch.write("libcuda.so.470.256.02", compiled.stand_in_libcuda(11040)),
        scratch.write("libcuda.so.575.57.08", compiled.stand_in_libcuda(12090, note=note)),
    )


def show(title, image, driver, hooks, why=None):
    image.give_driver([driver], f"--host-driver-version={nvidia.version_of(driver)}")
    # runc drops a hook's stderr, so a shell keeps it.
    log = image.bundle / "log"
    log.write_text("")
    script = 'exec "$@" --debug 2>>"$0"'
    image.hooks = [
        hook_entry("-c", script, log, hook["path"], *hook["args"][1:], program="/bin/sh")
        for hook in image.hooks
        if hook["args"][1] in hooks
    ]
    loaded = image.loads("libcuda.so.1")
    print(f"\n{title}")
    for line in [why] if why else log.read_text().splitlines():
        print("   ", line.removeprefix("cdi-hook "))
    if loaded.path:
        print(
            f"  => inside: CUDA {loaded.cuda // 1000}.{loaded.cuda % 1000 // 10} from {loaded.path}"
        )
    else:
        print("  => inside: libcuda.so.1 is not found")


def main():
    print("Fetching Debian and NVIDIA's libraries; the first time takes a few minutes.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        host, old_host, compat = find_libraries(Tree(folder))
        image = Image(Path(folder, "bundle"))
        try:
            image.add_compat(compat)
            print(
                f"Each step starts a runc container from a Debian image with compat {compat.name}."
            )
            both = ["enable-cuda-compat", "update-ldcache"]
            why = "the host's library is mounted, but has no soname link and is not in the cache"
            show("1. Host driver 535, no hooks", image, host, [], why)
            show("2. Host driver 535, update-ldcache", image, host, ["update-ldcache"])
            show("3. Host driver 535, both hooks", image, host, both)
            show("4. The same container on a host with driver 470", image, old_host, both)
        finally:
            image.close()


if __name__ == "__main__":
    try:
        main()
    except Unavailable as error:
        raise SystemExit(f"The demo cannot run: {error}") from None
