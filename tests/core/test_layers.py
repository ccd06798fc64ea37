"""Imports run one way: between the folders, and between the files within them."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from tests.support import ROOT

PACKAGE = ROOT / "src/xpmetrics"
ORDER = [
    *("_typing", "_caching", "_formula", "_backends", "_inputs", "_engines", "_stages"),
    *("_bridges", "_plan", "_metrics", "_streams", "_analysis", "_labelled"),
]


def module_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def imported_modules(path):
    package = module_of(path).rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_a_folder_imports_only_from_those_before_it():
    paths = sorted(PACKAGE.glob("_*/**/*.py"))
    assert paths
    for path in paths:
        layer = ORDER.index(path.relative_to(PACKAGE).parts[0])
        for module in imported_modules(path):
            assert ORDER.index(module.split(".")[1]) <= layer, f"{path.name} imports {module}"


def test_no_files_of_the_engines_stages_and_bridges_import_each_other_in_a_circle():
    folders = "_engines", "_stages", "_bridges"
    paths = {module_of(x): x for folder in folders for x in PACKAGE.glob(f"{folder}/**/*.py")}
    graph = {
        name: {x for each in imported_modules(path) for x in (each, each.rpartition(".")[0])}
        for name, path in paths.items()
    }
    order = [*TopologicalSorter(graph).static_order()]
    assert order.index("xpmetrics._engines.program") < order.index("xpmetrics._stages.trace")


def test_no_metric_imports_an_engine():
    imported = [
        module for path in PACKAGE.glob("_metrics/**/*.py") for module in imported_modules(path)
    ]
    assert "xpmetrics._plan.stages.Window" in imported
    assert not [module for module in imported if module.startswith("xpmetrics._engines")]
