"""`gemm-core trace`: runs a program with every library's log on, and sums the logs up."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gemm_core._errors import InputError, file_errors
from gemm_core._terminal import printable
from gemm_core.cli import log
from gemm_core.logs import sources
from gemm_core.logs.summary import LogReader

_ERRORS_AND_TRACE, _API, _BENCH = 3, 16, 32
_ROCBLAS_TRACE_AND_INTERNAL = 9
_DRAIN_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION ...] -- COMMAND ..."
    log.add_output_arguments(parser)
    parser.add_argument("--keep", metavar="FOLDER", help="keep the logs in this new folder")
    parser.add_argument(
        "--api",
        action="store_true",
        help="log set-up calls too: far larger, but it shows heuristic queries and bad attributes",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")


def _environment(folder: Path, api: bool) -> dict[str, str]:
    mask = _ERRORS_AND_TRACE | (_API if api else 0)
    environment = dict(os.environ)
    # hipBLASLt's trace shows no scales, and its bench lines no workspace.
    masks = {"HIPBLASLT": mask | _BENCH, "CUBLASLT": mask, "GEMM_CORE": _ERRORS_AND_TRACE}
    for library, bits in masks.items():
        environment.pop(f"{library}_LOG_LEVEL", None)  # it would hide the mask
        environment[f"{library}_LOG_MASK"] = str(bits)
        environment[f"{library}_LOG_FILE"] = str(folder / f"{library.lower()}.%i.log")
    return environment | {
        "ROCBLAS_LAYER": str(_ROCBLAS_TRACE_AND_INTERNAL),
        "ROCBLAS_LOG_TRACE_PATH": str(folder / ".rocblas"),
        "CUBLAS_LOGINFO_DBG": "1",
        "CUBLAS_LOGDEST_DBG": str(folder / ".cublas"),
    }


@contextlib.contextmanager
def _collected(folder: Path, name: str, is_echoed: bool = False) -> Iterator[int]:
    """A named pipe that drains into NAME.log. Yields a descriptor that writes to it.

    rocBLAS and cuBLAS have one file name for all processes, and each would empty a real file. The
    copier is a process of its own, so that it outlasts Ctrl-C, and us if the program leaves a
    daemon behind.
    """
    pipe = folder / f".{name}"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    writer = os.open(pipe, os.O_WRONLY)
    os.set_blocking(reader, True)
    # With SIGPIPE ignored, tee goes on filling the file if our standard error is closed.
    copier = subprocess.Popen(
        ["tee", folder / f"{name}.log"],
        stdin=reader,
        stdout=2 if is_echoed else subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        restore_signals=False,
    )
    os.close(reader)
    try:
        yield writer
    finally:
        pipe.unlink()
        os.close(writer)
        try:
            copier.wait(_DRAIN_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"gemm-core: a process still writes to {name}; it is cut off", file=sys.stderr)


def _wait(program: subprocess.Popen[bytes]) -> int:
    """The terminal sends Ctrl-C to the program too, and the summary is still wanted then."""
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: program.terminate()),
    }
    try:
        status = program.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


@contextlib.contextmanager
def _folder(keep: str | None) -> Iterator[Path]:
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="gemm-core-", ignore_cleanup_errors=True) as name:
            yield Path(name)
        return
    folder = Path(keep).absolute()
    with file_errors(keep):
        folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"{keep}: --keep needs an empty folder, or old logs would count too")
    yield folder


def run(arguments: argparse.Namespace) -> int:
    """Returns the program's exit status."""
    words = arguments.command[arguments.command[:1] == ["--"] :]
    if not words:
        raise InputError("give a command after --")
    log.check_output(arguments.output)
    needs_stdout = arguments.format and arguments.output in (None, "-")
    with _folder(arguments.keep) as folder:
        with (
            _collected(folder, "stderr", is_echoed=True) as stderr,
            _collected(folder, "rocblas"),
            _collected(folder, "cublas"),
        ):
            try:
                program = subprocess.Popen(
                    words,
                    env=_environment(folder, arguments.api),
                    stdout=2 if needs_stdout else None,
                    stderr=stderr,
                    close_fds=False,
                )
            except OSError as error:
                print(f"gemm-core: {printable(words[0])}: {error.strerror}", file=sys.stderr)
                return 127 if isinstance(error, FileNotFoundError) else 126
            status = _wait(program)
        reader = LogReader()
        # The names of temporary files would tell nothing.
        reader.read_files([folder], os.path.basename if arguments.keep is None else sources.label)
    log.write(reader.summary(), arguments, was_traced=True)
    if status:
        print(f"gemm-core: {printable(words[0])} exited with status {status}", file=sys.stderr)
    return status
