"""Rules for the package as a whole: where SQL lives, how modules import each other, and what a caller keeps."""

import ast
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "cityvg_ros"
SQL = re.compile(
    r"\bSELECT\s.*\bFROM\b|\b(INSERT|REPLACE)\s.*\bINTO\b|\bUPDATE \S+ SET\b|\bDELETE FROM\b|\bPRAGMA\s"
    r"|\b(CREATE|ALTER|DROP) (TEMP )?(TABLE|VIEW|INDEX)\b|^(BEGIN|COMMIT|ROLLBACK)\b",
    re.DOTALL,
)
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def syntax_nodes(module):
    return ast.walk(ast.parse(MODULES[module].read_text()))


def imported_by(module):
    """Return the package's modules that a module imports anywhere, also lazily or only for types."""
    package = module if MODULES[module].name == "__init__.py" else module.rpartition(".")[0]
    names = set()
    for node in syntax_nodes(module):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names |= {name if (name := f"{origin}.{alias.name}") in MODULES else origin for alias in node.names}
    return names & MODULES.keys() - {module}


def test_only_the_storage_package_holds_sql():
    holders = {
        module
        for module in MODULES
        for node in syntax_nodes(module)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(node.value)
    }
    assert "cityvg_ros.scene.storage.database" in holders
    assert not {module for module in holders if not module.startswith("cityvg_ros.scene.storage.")}


def test_modules_have_no_import_cycles():
    graphlib.TopologicalSorter({module: imported_by(module) for module in MODULES}).prepare()
