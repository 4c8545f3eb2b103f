from contextlib import closing

from tests.support.waiting import wait_until
from tidegate.cli.saves import Saves


def test_only_saves_of_the_projects_own_python_files_count(tmp_path):
    root = tmp_path / ".hidden/project"
    ignored = ["env/lib/a.py", ".git/a.py", "state/a.py", "__pycache__/a.py", ".#app.py", "a.txt"]
    for name in [*ignored, "env/pyvenv.cfg", "package/old.py"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    wanted, seen = {root / "app.py", root / "package/new.py"}, set()
    with closing(Saves(root / "state")) as saves:
        saves.cover({root, root / "package"})
        for name in [*ignored, "app.py.swap", "package/new.py"]:
            (root / name).write_text("x = 1")
        (root / "app.py.swap").rename(root / "app.py")
        wait_until(lambda: seen.update(saves.take()) or seen >= wanted, 30, "the saves")
    assert seen == wanted
