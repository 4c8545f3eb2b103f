"""Tells the user's own code from libraries, by where its files are."""

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# In a checkout these lie beside the package. Installed, they are inside it.
_OWN = [(_PACKAGE / name).resolve() for name in ("", "schemas", "processors", "topology", "infra")]


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return [*_OWN, *(Path(each).resolve() for each in folders)]


@cache
def is_library(file: str) -> bool:
    """Whether it belongs to Python, to an installed package or to Tidegate."""
    path = Path(file).resolve()
    return file.startswith("<frozen") or any(map(path.is_relative_to, _library_folders()))


def source_folders() -> set[Path]:
    """The folders from which this process has imported the user's own modules."""
    folders = set()
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if name != "__main__" and isinstance(file, str) and not is_library(file):
            path = Path(file).resolve()
            depth = name.count(".") + (path.stem == "__init__")
            if path.is_file():
                folders.add(path.parents[min(depth, len(path.parents) - 1)])
    return folders
