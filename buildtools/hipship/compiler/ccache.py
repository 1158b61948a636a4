"""Sets up ccache for a build, and reads which files it had to compile."""

import shutil
from pathlib import Path

from hipship.runtime.base import Mount, Runtime
from hipship.sdk.base import Sdk

LAUNCHER = "ccache-scripts/launch"

_STATISTICS = "ccache.log"
_CCACHE_PROGRAM = Path(__file__).with_name("ccache_program.py")
_UNSAFE_MODES = ("DIRECT", "DEPEND", "HARDLINK", "PCH_EXTSUM")
# A local SDK inherits the user's variables, and ccache may prefer them to their opposites.
# Plain assembly has no preprocessor step, in which its includes could be noticed.
_LAUNCH_SCRIPT = f"""\
#!/bin/sh
unset CCACHE_NOCPP2 {" ".join(f"CCACHE_{mode}" for mode in _UNSAFE_MODES)}
for word; do
  case $word in *.s | *.i | *.ii | assembler | -xassembler) exec "$@" ;; esac
done
exec ccache "$@"
"""
_STEP_SCRIPT = f"""\
#!/bin/sh
exec python3 -IS "${{0%/*}}/{_CCACHE_PROGRAM.name}" "${{0##*/}}" "$PPID" "$@"
"""


def with_ccache(runtime: Runtime, sdk: Sdk, workspace: Mount) -> Runtime:
    """Write ccache's wrapper scripts into the workspace, and return a runtime that uses them.

    The CCACHE_* variables also apply if a project calls ccache itself, and override ccache.conf.
    """
    directory = (workspace.host / LAUNCHER).parent
    directory.mkdir(exist_ok=True)
    shutil.copyfile(_CCACHE_PROGRAM, directory / _CCACHE_PROGRAM.name)
    for name in ("launch", "preprocess", "compile"):
        (directory / name).write_text(_LAUNCH_SCRIPT if name == "launch" else _STEP_SCRIPT)
        (directory / name).chmod(0o755)
    scripts = f"{workspace.inside}/{directory.name}"
    shared = runtime.mount(sdk.cache.directory("ccache"), "/opt/hipship/ccache", writable=True)
    env = {
        **{f"CMAKE_{name}_COMPILER_LAUNCHER": f"{scripts}/launch" for name in ("C", "CXX", "HIP")},
        **{f"CCACHE_NO{mode}": "1" for mode in _UNSAFE_MODES},
        **dict.fromkeys(("CCACHE_SLOPPINESS", "CCACHE_COMPILER"), ""),
        "CCACHE_CPP2": "1",
        "CCACHE_COMPILERCHECK": "mtime",
        "CCACHE_PREFIX_CPP": f"{scripts}/preprocess",
        "CCACHE_PREFIX": f"{scripts}/compile",
        "CCACHE_DIR": shared.inside,
        "CCACHE_TEMPDIR": "/tmp",
        # ccache_program.py hashes the directory, without the random parts of its name.
        "CCACHE_NOHASHDIR": "1",
        # ccache knows a compiler by its file, but the device libraries matter too.
        "CCACHE_NAMESPACE": sdk.digest,
        # With no sandbox, each build has another path.
        "CCACHE_BASEDIR": "" if runtime.is_sandbox else workspace.inside,
        "CCACHE_STATSLOG": f"{workspace.inside}/{_STATISTICS}",
    }
    return runtime.extended(shared, env=env)


def compiled_files(workspace: Path) -> list[str]:
    """Return the source files that missed the cache and were compiled, from ccache's log."""
    log = workspace / _STATISTICS
    statistics = log.read_text(errors="replace") if log.exists() else ""
    compiled = set()
    for record in f"\n{statistics}".split("\n# ")[1:]:
        file, *results = record.splitlines()
        is_cmake_check = "CMakeScratch" in file or file.startswith("/usr/share/cmake")
        if not is_cmake_check and not any(result.endswith("cache_hit") for result in results):
            compiled.add(file)
    return sorted(compiled)
