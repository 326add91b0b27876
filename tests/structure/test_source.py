"""What keeps the source easy to find one's way in."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

import turnout
from tests.docs.pages import ROOT

SOURCE = Path(turnout.__file__).parent
TREES = {
    str(path.relative_to(SOURCE)): ast.parse(path.read_text())
    for path in sorted(SOURCE.rglob("*.py"))
    if not path.name.endswith("_pb2.py")  # Generated, and always used with the module's name in front.
}
CLASSES = [(path, node) for path, tree in TREES.items() for node in tree.body if isinstance(node, ast.ClassDef)]


def test_no_module_imports_itself_through_others():
    """Imports inside functions, and those only for type checking, count too."""
    graph = grimp.build_graph("turnout", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(imports) >= len(TREES)
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_public_class_name_is_defined_twice():
    defined_in = defaultdict(list)
    for path, node in CLASSES:
        if not node.name.startswith("_"):
            defined_in[node.name].append(path)
    assert {name: paths for name, paths in defined_in.items() if len(paths) > 1} == {}


def test_every_module_and_every_long_class_says_what_it_is_for():
    long_classes = [(f"{path}: {node.name}", node) for path, node in CLASSES if node.end_lineno - node.lineno >= 40]
    assert [name for name, node in [*TREES.items(), *long_classes] if not ast.get_docstring(node)] == []


def test_every_file_that_the_internals_page_names_exists():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs" / "internals.md").read_text())
    assert len(named) > 20
    assert [name for name in named if name not in TREES] == []


def test_every_file_that_a_docstring_or_comment_names_exists():
    """A name may be a whole path below the package, or only its end."""
    named = {(path, name) for path in TREES for name in re.findall(r"(\w[\w/]*\.py)\b", (SOURCE / path).read_text())}
    assert len(named) > 100
    files = [f"/{path.relative_to(SOURCE)}" for path in SOURCE.rglob("*.py")]
    assert sorted((path, name) for path, name in named if not any(it.endswith(f"/{name}") for it in files)) == []
