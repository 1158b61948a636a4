"""Reads log files into a summary of their GEMMs, errors and advice."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gemm_core._files import FileName, display_name, files_in, text_blocks
from gemm_core._terminal import ReadProgress, counted, printable
from gemm_core.logs import advice
from gemm_core.logs.advice import Advice, advise
from gemm_core.logs.counting import Counts, Gemm, LoggedError, UnreadRecord, distinct_gemms
from gemm_core.logs.records import NAMES
from gemm_core.logs.scanner import Scanner

_LOG_VARIABLES = {
    "hipblaslt": "HIPBLASLT_LOG_LEVEL=2",
    "rocblas": "ROCBLAS_LAYER=9",
    "cublaslt": "CUBLASLT_LOG_LEVEL=2",
    "cublas": "CUBLAS_LOGINFO_DBG=1 CUBLAS_LOGDEST_DBG=stderr",
    "gemm-core": "GEMM_CORE_LOG_LEVEL=2",
    "tunableop": "PYTORCH_TUNABLEOP_ENABLED=1",
}


@dataclass(frozen=True)
class Summary:
    files: list[str]
    gemms: list[Gemm]
    """Distinct problems, with the most work first."""
    errors: list[LoggedError]
    error_count: int
    unreadable: list[UnreadRecord]
    unreadable_count: int
    advice: list[Advice]
    active: set[str]
    """The libraries that wrote any record."""

    def calls_by_library(self) -> Counter[str]:
        calls: Counter[str] = Counter()
        for gemm in self.gemms:
            calls[gemm.library] += gemm.calls
        return calls

    def _clause(self, library: str, calls: int) -> str:
        gemms = [gemm for gemm in self.gemms if gemm.library == library]
        if library == "tunableop":
            return f"PyTorch's TunableOp lists {counted(calls, 'GEMM problem')}"
        via: Counter[str] = sum((Counter(gemm.via) for gemm in gemms), Counter())
        remarks = [
            f"{'all' if count == calls else f'{count:,}'} through {NAMES[name]}"
            for name, count in via.most_common()
        ]
        if library == "gemm-core":
            backends = sorted({str(gemm.problem.backend) for gemm in gemms})
            remarks.append(f"back end: {', '.join(backends)}")
        if (failed := sum(gemm.failed for gemm in gemms)) == calls:
            return f"{NAMES[library]} failed on {counted(calls, 'GEMM')}"
        if failed:
            remarks.append(f"{failed:,} failed")
        remark = f" ({', '.join(remarks)})" if remarks else ""
        return f"{NAMES[library]} ran {counted(calls, 'GEMM')}{remark}"

    def answer(self) -> str:
        """Return one sentence that says which library ran how many GEMMs."""
        clauses = [self._clause(*count) for count in self.calls_by_library().most_common()]
        if not clauses:
            errors = f", and {counted(self.error_count, 'error')}" if self.error_count else ""
            readable = " that can be read" if self.unreadable_count else ""
            return f"The log shows no GEMM{readable}{errors}."
        return " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]])) + "."

    def log_variables(self) -> dict[str, str]:
        """Return each library's environment variables for logging, libraries in this log first."""
        shown = self.active | {error.library for error in self.errors}
        likely = [name for name in _LOG_VARIABLES if name in shown]
        return {
            NAMES[name]: _LOG_VARIABLES[name] for name in dict.fromkeys([*likely, *_LOG_VARIABLES])
        }

    def warnings(self, limit: int = 10) -> Iterator[str]:
        """Yield a warning for each log record that could not be parsed, up to `limit`."""
        for record in self.unreadable[:limit]:
            text = f": {record.text}" if record.text else ""
            yield printable(f"{record.file}:{record.line}: not read, because {record.reason}{text}")
        if (rest := self.unreadable_count - len(self.unreadable[:limit])) > 0:
            yield f"and {rest:,} more"


class LogReader:
    """Reads the log files of one run. Call `summary` once, after the last file."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self._counts = Counts()
        self._scanner = Scanner(self._counts)

    def read(self, name: str, blocks: Iterable[bytes]) -> None:
        self.files.append(name)
        self._scanner.scan(name, blocks)

    def read_files(
        self, paths: Iterable[FileName], label: Callable[[str], str] = display_name
    ) -> None:
        names = files_in(paths)
        progress = ReadProgress(names)
        for name in names:
            self.read(label(name), text_blocks(name, progress.advance))
        progress.finish()

    def summary(self) -> Summary:
        self._scanner.flush()
        counts = self._counts
        gemms, errors = distinct_gemms(counts), list(counts.errors.values())
        for error in errors:
            error.explanation = advice.explain_error(error, counts.active)
        failures = errors, counts.error_count, counts.unreadable, counts.unreadable_count
        return Summary(self.files, gemms, *failures, list(advise(gemms, counts)), counts.active)


def read_logs(paths: Iterable[FileName]) -> Summary:
    """Return the summary of log files. Raises ValueError for a file that cannot be opened."""
    reader = LogReader()
    reader.read_files(paths)
    return reader.summary()
