"""Finds the `App` that a command line names."""

import importlib.util
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tidegate.app import App
from tidegate.schemas.errors import ConfigError, TidegateError

_OWN_FOLDERS = ("tidegate", "schemas", "processors", "topology")
_FORMS = "APP is module:attribute or file.py"


def load_app(spec: str) -> App:
    """`spec` is `module:attribute` or `file.py`. A module with one App needs no attribute."""
    where, _, attribute = spec.rpartition(":") if ":" in spec else (spec, "", "")
    if not where:
        raise ConfigError(f"{spec!r} names no module; {_FORMS}")
    if "" not in sys.path and str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        is_file = where.endswith(".py") or "/" in where
        module = _run_file(Path(where)) if is_file else _import(where)
    except _NotFound as error:
        raise ConfigError(f"{error}; {_FORMS}") from None
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, TidegateError) else _named(error)
        raise ConfigError(f"cannot load {where}{_place(error)}: {cause}") from None
    return _app_in(module, where, attribute)


class _NotFound(Exception):
    pass


def _import(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise _NotFound(f"{name!r} is not the name of a module")
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise _NotFound(f"there is no module {name!r} here or installed") from None
        raise


def _run_file(path: Path) -> ModuleType:
    if not path.is_file() or path.suffix != ".py":
        raise _NotFound(f"there is no Python file {path}")
    path = path.resolve()
    folder, name = path.parent, path.stem
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder, name = folder.parent, f"{folder.name}.{name}"
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a file named like a library hides none
    if "." not in path.stem:
        found = importlib.util.find_spec(name) if name not in sys.modules else None
        origin = found.origin if found else getattr(sys.modules.get(name), "__file__", None)
        if origin and Path(origin).resolve() == path:
            return import_module(name)
    # Its name is taken by another module, or is not one that can be imported.
    spec = importlib.util.spec_from_file_location(f"_app_{path.stem.replace('.', '_')}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _app_in(module: ModuleType, where: str, attribute: str) -> App:
    apps = {name: each for name, each in vars(module).items() if isinstance(each, App)}
    if not attribute:
        if "app" in apps or len(set(apps.values())) == 1:
            return apps.get("app") or next(iter(apps.values()))
        if apps:
            raise ConfigError(f"{where} has several apps; name one, as in {where}:{min(apps)}")
        raise ConfigError(f'{where} declares no app; add app = tidegate.App("name") to it')
    found = getattr(module, attribute, None)
    if isinstance(found, App):
        return found
    what = "does not exist" if found is None else f"is a {type(found).__name__}, not an App"
    raise ConfigError(f"{where}:{attribute} {what}; its apps are: {', '.join(apps) or 'none'}")


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"


def _place(error: BaseException) -> str:
    """The last line of the user's own code that led to the error."""
    if isinstance(error, SyntaxError):
        return f" ({error.filename}, line {error.lineno})"
    libraries = (sys.prefix, sys.base_prefix, "<", str(Path(__file__).parents[1]) + "/")
    checkout = tuple(f"{Path(__file__).parents[2] / name}/" for name in _OWN_FOLDERS)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries + checkout):
            return f" ({frame.filename}, line {frame.lineno})"
    return ""
