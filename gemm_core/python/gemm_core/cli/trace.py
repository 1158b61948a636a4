"""`gemm-core trace`: runs a program with every library's log on, and summarizes the logs."""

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
from gemm_core._files import display_name
from gemm_core._terminal import printable
from gemm_core.cli import log
from gemm_core.logs.summary import LogReader

_ERRORS_AND_TRACE, _API, _BENCH = 3, 16, 32
_ROCBLAS_TRACE_AND_INTERNAL = 9
_DRAIN_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION ...] -- COMMAND ..."
    log.add_output_arguments(parser)
    parser.add_argument("--keep", metavar="DIR", help="keep the logs in this new directory")
    parser.add_argument(
        "--api",
        action="store_true",
        help="also log setup calls, to show heuristic queries and bad attributes (much larger)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")


def _environment(directory: Path, api: bool) -> dict[str, str]:
    mask = _ERRORS_AND_TRACE | (_API if api else 0)
    environment = dict(os.environ)
    # hipBLASLt's trace shows no scales, and its bench lines no workspace.
    masks = {"HIPBLASLT": mask | _BENCH, "CUBLASLT": mask, "GEMM_CORE": _ERRORS_AND_TRACE}
    for library, bits in masks.items():
        environment.pop(f"{library}_LOG_LEVEL", None)  # a level overrides the mask
        environment[f"{library}_LOG_MASK"] = str(bits)
        environment[f"{library}_LOG_FILE"] = str(directory / f"{library.lower()}.%i.log")
    return environment | {
        "ROCBLAS_LAYER": str(_ROCBLAS_TRACE_AND_INTERNAL),
        "ROCBLAS_LOG_TRACE_PATH": str(directory / ".rocblas"),
        "CUBLAS_LOGINFO_DBG": "1",
        "CUBLAS_LOGDEST_DBG": str(directory / ".cublas"),
    }


@contextlib.contextmanager
def _log_pipe(directory: Path, name: str, is_echoed: bool = False) -> Iterator[int]:
    """Create a named pipe that is copied into NAME.log, and yield a descriptor to write to it.

    rocBLAS and cuBLAS use one file name for all processes, and each process would truncate a
    regular file. The copier is a separate process, so that it survives Ctrl-C, and outlives this
    command if the program leaves a daemon behind.
    """
    pipe = directory / f".{name}"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    writer = os.open(pipe, os.O_WRONLY)
    os.set_blocking(reader, True)
    # With SIGPIPE ignored, tee goes on filling the file if our standard error is closed.
    copier = subprocess.Popen(
        ["tee", directory / f"{name}.log"],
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
            message = f"a process still writes to {name}; its later output is not read"
            print(f"gemm-core: {message}", file=sys.stderr)


def _wait(program: subprocess.Popen[bytes]) -> int:
    """Wait for the program, and return its exit status as a shell would.

    Ctrl-C is ignored here: the terminal also sends it to the program, and the summary should still
    be printed.
    """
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
def _log_directory(keep: str | None) -> Iterator[Path]:
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="gemm-core-", ignore_cleanup_errors=True) as name:
            yield Path(name)
        return
    directory = Path(keep).absolute()
    with file_errors(keep):
        directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise InputError(f"{keep}: --keep needs an empty directory, or old logs would count too")
    yield directory


def run(arguments: argparse.Namespace) -> int:
    """Trace the program, and return its exit status."""
    words = arguments.command
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise InputError("give a command after --")
    log.check_output(arguments.output)
    needs_stdout = arguments.format and arguments.output in (None, "-")
    with _log_directory(arguments.keep) as directory:
        with (
            _log_pipe(directory, "stderr", is_echoed=True) as stderr,
            _log_pipe(directory, "rocblas"),
            _log_pipe(directory, "cublas"),
        ):
            try:
                program = subprocess.Popen(
                    words,
                    env=_environment(directory, arguments.api),
                    stdout=2 if needs_stdout else None,
                    stderr=stderr,
                    close_fds=False,
                )
            except OSError as error:
                print(f"gemm-core: {printable(words[0])}: {error.strerror}", file=sys.stderr)
                return 127 if isinstance(error, FileNotFoundError) else 126
            status = _wait(program)
        reader = LogReader()
        # The path of a temporary directory would mean nothing to the user.
        reader.read_files([directory], os.path.basename if arguments.keep is None else display_name)
    log.write(reader.summary(), arguments, was_traced=True)
    if status:
        print(f"gemm-core: {printable(words[0])} exited with status {status}", file=sys.stderr)
    return status
