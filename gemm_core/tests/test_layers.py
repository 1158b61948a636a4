"""gemm-core's imports run one way, and its worker processes stay small."""

import ast
import subprocess
import sys
from pathlib import Path

import gemm_core

PACKAGE = Path(gemm_core.__file__).parent
# Each may import only from those before it. "" stands for the package's top-level modules.
LAYERS = ["", "logs", "shapes", "tune", "export", "bench", "cli", "__main__"]


def layer(name):
    return LAYERS.index(name) if name in LAYERS else 0


def imported_names(path):
    """Yield what a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_a_higher_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(LAYERS)
    for path in PACKAGE.rglob("*.py"):
        own = layer(path.relative_to(PACKAGE).with_suffix("").parts[0])
        for name in imported_names(path):
            if name.startswith("gemm_core."):
                assert layer(name.split(".")[1]) <= own, f"{path} imports {name}"


def test_the_measuring_worker_loads_neither_the_log_reader_nor_the_search():
    program = "import sys, gemm_core.tune.measure_worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"gemm_core.logs", "gemm_core.tune.search", "triton"} & set(modules)
