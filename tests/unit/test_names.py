"""One word has one meaning."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_two_classes_share_a_name():
    found = defaultdict(set)
    for folder in ("infra", "processors", "schemas", "tidegate", "topology"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    found[node.name].add(path.resolve())
    assert {name: paths for name, paths in found.items() if len(paths) > 1} == {}
