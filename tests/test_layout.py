"""Rules about the source tree that keep it easy to find one's way in."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import fairtrial

PACKAGE = Path(fairtrial.__file__).parent
DOCS = Path(__file__).parents[1] / "docs"
MODULES = [path for path in PACKAGE.rglob("*.py") if "demo/tasks" not in path.as_posix()]


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path in MODULES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(path.relative_to(PACKAGE).as_posix())
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_the_architecture_page_names_every_package_and_only_files_that_exist():
    page = (DOCS / "architecture.md").read_text()
    named = set(re.findall(r"\b((?:[a-z_]+/)+(?:[a-z_]+\.(?:py|toml))?)(?![\w<])", page))
    assert len(named) > 30
    assert {name for name in named if not (PACKAGE / name).exists() and not (DOCS.parent / name).exists()} == set()
    assert {f"{path.parent.name}/" for path in PACKAGE.glob("*/__init__.py")} <= named
