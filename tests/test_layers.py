"""Each layer of docs/architecture.md uses only those above it."""

import ast
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.portable

ROOT = Path(__file__).parents[1]
PYTHON_LAYERS = [
    "_core _checks _files _migrations _seeds _interrupts _parallel _progress runtime",
    "_archive",
    "_state",
    "kernels pruning sparse_coding gp fitting",
    "parts",
    "storage capi sklearn",
    "envs",
    "models",
    "agents export",
    "lifelong selection",
    "studies",
    "cli __init__ __main__",
]
CORE_LAYERS = [
    "support",
    "linalg",
    "kernels",
    "dictionary",
    "pruning sparse_coding gp",
    "envs",
    "parts",
    "capi policy gptd fitted_q dyna",
    "lifelong",
]


def upward_uses(folder, pattern, layers, subjects_used):
    level = {name: i for i, names in enumerate(layers) for name in names.split()}
    return [
        (path.name, used)
        for path in folder.rglob(pattern)
        for used in subjects_used(path.read_text(encoding="utf-8"))
        if level[used] > level[Path(path.relative_to(folder).parts[0]).stem]
    ]


def imported_subjects(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("klrl."):
            yield node.module.split(".")[1]
        elif isinstance(node, ast.ImportFrom) and node.module == "klrl":
            yield from (alias.name for alias in node.names if alias.name.islower())


def test_the_package_is_layered():
    assert upward_uses(ROOT / "src/klrl", "*.py", PYTHON_LAYERS, imported_subjects) == []


def test_the_core_is_layered_and_knows_nothing_of_python():
    core, included = ROOT / "cpp/klrl", re.compile(r'#include "klrl/(\w+)/').findall
    assert upward_uses(core, "*pp", CORE_LAYERS, included) == []
    assert [p for p in core.rglob("*pp") if re.search(rb"pybind11|Python\.h", p.read_bytes())] == []
