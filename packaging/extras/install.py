"""Install what a wheel cannot place: per-hook links, hooks.d, units, man pages, completions."""

import argparse
import os
import re
import sys
from pathlib import Path

try:
    import reference

    from cdi_hooks.commandline import HOOKS
except ImportError as error:
    sys.exit(f"install.py: error: {error}; use the Python that has cdi-hooks[extras]")

HERE = Path(__file__).resolve().parent


class Installation:
    def __init__(self, destdir: Path, prefix: Path, bin_dir: Path, unit_dir: Path) -> None:
        self._destdir = destdir
        self.bin_dir, self.unit_dir = bin_dir, unit_dir
        self.libexec, self.share = prefix / "libexec/cdi-hooks", prefix / "share"
        self._places = {"@PREFIX@": prefix, "@BIN@": bin_dir, "@LIBEXEC@": self.libexec}

    def staged(self, path: Path) -> Path:
        return self._destdir / path.relative_to("/")

    def _vacate(self, path: Path) -> Path:
        staged = self.staged(path)
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.unlink(missing_ok=True)
        return staged

    def write(self, path: Path, text: str, mode: int = 0o644) -> None:
        for mark, place in self._places.items():
            text = text.replace(mark, str(place))
        staged = self._vacate(path)
        staged.write_text(text)
        staged.chmod(mode)

    def copy(self, source: Path, folder: Path, mode: int = 0o644) -> None:
        self.write(folder / source.name, source.read_text(), mode)

    def link(self, path: Path, target: Path) -> None:
        self._vacate(path).symlink_to(os.path.relpath(target, path.parent))


def install(into: Installation) -> None:
    for name in HOOKS:
        into.link(into.libexec / name, into.bin_dir / "cdi-hook")
    into.copy(HERE / "adopt-specs", into.libexec, 0o755)
    into.copy(HERE.parent / "resctrl.yaml", into.share / "cdi-hooks")
    for definition in (HERE / "hooks.d").iterdir():
        into.copy(definition, into.share / "containers/oci/hooks.d")
    for unit in (HERE / "systemd").iterdir():
        into.copy(unit, into.unit_dir)
    for command in reference.COMMANDS:
        into.write(into.share / f"man/man1/{command}.1", reference.man_page(command))
        for shell, folder in (
            ("bash", "bash-completion/completions/"),
            ("zsh", "zsh/site-functions/_"),
        ):
            into.write(into.share / f"{folder}{command}", reference.completion(command, shell))


def _plain_path(text: str) -> Path:
    """It goes unquoted into JSON, units and a shell script."""
    if not re.fullmatch(r"/[\w./+-]*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a plain absolute path; link to it")
    return Path(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=_plain_path, required=True, help="such as /usr/local")
    parser.add_argument("--bin-dir", type=_plain_path, help="cdi-hook's (default: PREFIX/bin)")
    parser.add_argument("--unit-dir", type=_plain_path, help="default: PREFIX/lib/systemd/system")
    parser.add_argument("--destdir", type=Path, default="/", help="a package's staging folder")
    given = parser.parse_args()
    into = Installation(
        given.destdir,
        given.prefix,
        given.bin_dir or given.prefix / "bin",
        given.unit_dir or given.prefix / "lib/systemd/system",
    )
    if not into.staged(into.bin_dir / "cdi-hook").is_file():
        sys.exit(f"install.py: error: {into.bin_dir} has no cdi-hook; give its folder as --bin-dir")
    os.umask(0o022)
    try:
        install(into)
    except OSError as error:
        sys.exit(f"install.py: error: {error.filename}: {error.strerror}; check your permissions")


if __name__ == "__main__":
    main()
