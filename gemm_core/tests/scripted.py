"""Builds scripted_plugin.cpp into fake ROCm plugins, next to the real cpu plugin."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gemm_core as gc

TESTS = Path(__file__).parent
BACKENDS = ["hipblaslt", "rocblas", "hip"]


def build_stand_ins(root):
    """Build the plugins, and return the environment variables that select them."""
    runtime = root / "site/_rocm_sdk_core/lib/libamdhip64.so.7"
    cpu = next(row["path"] for row in gc.info()["backends"] if row["name"] == "cpu")
    runtime.parent.mkdir(parents=True)
    (root / "rocm7.2").mkdir()
    (root / "cpu").symlink_to(Path(cpu).parent)

    def build(target, *options):
        includes = [f"-I{TESTS.parent / directory}" for directory in ("include", "plugins")]
        command = ["c++", "-std=c++17", "-shared", "-fPIC", *includes, *options, "-o", target]
        environment = {**os.environ, "LD_PRELOAD": ""}
        subprocess.run([*command, TESTS / "scripted_plugin.cpp"], check=True, env=environment)

    def build_plugin(name):
        build(root / f"rocm7.2/libgemm_core_{name}_plugin.so", f'-DBACKEND="{name}"')

    build(runtime, "-DRUNTIME", f"-Wl,-soname,{runtime.name}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(build_plugin, BACKENDS))
    search_path = os.pathsep.join([str(root / "site"), *filter(None, sys.path)])
    return {"GEMM_CORE_PLUGIN_PATH": str(root), "PYTHONPATH": search_path}
