"""What gets installed. setuptools silently leaves out whatever pyproject.toml does not list."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
SETUPTOOLS = PYPROJECT["tool"]["setuptools"]


def files_in_the_tree():
    """Each file, with the dotted name that its folder has once installed."""
    for package, folder in SETUPTOOLS["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts and path.name[0] != ".":
                yield ".".join([package, *path.parent.relative_to(ROOT / folder).parts]), path


def folder_of(package):
    return ROOT.joinpath(*package.split(".")).resolve()


def test_every_package_in_the_tree_is_listed():
    found = {package for package, path in files_in_the_tree() if path.suffix == ".py"}
    assert sorted(found) == sorted(SETUPTOOLS["packages"])


def test_every_data_file_is_listed():
    listed = {
        path
        for package, patterns in SETUPTOOLS["package-data"].items()
        for pattern in patterns
        for path in folder_of(package).glob(pattern)
    }
    data = {
        path.resolve()
        for package, path in files_in_the_tree()
        # The rest of infra/ is for deploying from a checkout.
        if path.suffix not in (".py", ".md")
        and (not package.startswith("tidegate.infra") or package == "tidegate.infra.pins")
    }
    assert data - listed == set()


@pytest.mark.parametrize("system", ["linux", "darwin"])
@pytest.mark.parametrize("machine", ["x86_64", "arm64"])
def test_each_dependency_has_one_pin_that_it_allows(system, machine):
    def applying(lines):
        found = [Requirement(line) for line in lines if not line.startswith("#")]
        platform = {"sys_platform": system, "platform_machine": machine}
        return [it for it in found if it.marker is None or it.marker.evaluate(platform)]

    pins = applying((ROOT / "constraints.txt").read_text().splitlines())
    for wanted in applying(PYPROJECT["project"]["dependencies"]):
        [[pin]] = [it.specifier for it in pins if it.name.replace("_", "-") == wanted.name]
        assert pin.version in wanted.specifier, wanted
