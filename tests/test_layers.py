"""Each layer of docs/architecture.md uses only those above it."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

pytestmark = pytest.mark.portable

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/klrl"
PYTHON_LAYERS = [
    "_core _checks _files _figures _migrations _seeds _archive _state "
    "_interrupts _parallel _progress",
    "runtime kernels pruning sparse_coding gp",
    "parts storage capi envs",
    "models",
    "control",
    "agents",
    "lifelong selection",
    "sklearn studies",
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
    "capi policy gptd fitted_q dyna control",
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


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def imported_modules(source):
    """Below `klrl`, from anywhere in the file: inside functions, and for type checking too."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_module":
            names = [ast.unparse(node.args[0]).strip("'")]
        for name in names:
            parts = name.split(".")[1:] if name.startswith("klrl.") else []
            while parts and ".".join(parts) not in MODULES:
                parts.pop()
            if parts:
                yield ".".join(parts)


MODULES = {module_name(path): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def test_the_package_is_layered():
    def subjects(source):
        return (name.split(".")[0] for name in imported_modules(source))

    assert upward_uses(PACKAGE, "*.py", PYTHON_LAYERS, subjects) == []


def test_no_modules_import_each_other():
    graph = {name: set(imported_modules(source)) for name, source in MODULES.items()}
    graph["_core._dispatch"].remove("_core")  # it names the compiled modules there
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_no_folders_import_each_other():
    """A folder's own files count as one, apart from its subfolders."""

    def folder(name):
        return (
            name if (PACKAGE / name.replace(".", "/")).is_dir() else name.rpartition(".")[0] or name
        )

    graph = defaultdict(set)
    for name, source in MODULES.items():
        graph[folder(name)] |= {folder(used) for used in imported_modules(source)} - {folder(name)}
    graph["control"].remove("control.export")  # KernelPolicy.export is the way in
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)


def test_no_package_reaches_into_anothers_private_members():
    defined, used = defaultdict(set), set()
    for name, source in MODULES.items():
        subject = name.split(".")[0]
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef):
                defined[node.name].add(subject)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[node.id].add(subject)
            elif isinstance(node, ast.Attribute):
                is_own = ast.unparse(node.value) in ("self", "cls", "super()")
                if is_own and isinstance(node.ctx, ast.Store):
                    defined[node.attr].add(subject)
                elif not is_own and re.fullmatch(r"_[a-z]\w*", node.attr):
                    used.add((name, node.attr))
    foreign = {
        (name, member)
        for name, member in used
        if member != "_make"  # a named tuple's own
        and not name.startswith("_migrations")  # these read the members of old pickles
        and defined[member]
        and name.split(".")[0] not in defined[member]
    }
    assert sorted(foreign) == []


def test_the_core_is_layered_and_knows_nothing_of_python():
    core, included = ROOT / "cpp/klrl", re.compile(r'#include "klrl/(\w+)/').findall
    assert upward_uses(core, "*pp", CORE_LAYERS, included) == []
    assert [p for p in core.rglob("*pp") if re.search(rb"pybind11|Python\.h", p.read_bytes())] == []
