"""Runs `gemm-core tune` in each mode: a search, --benchmark, --compare_wo_tuning or --dry-run."""

import argparse
import json
import math
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

from gemm_core._errors import InputError
from gemm_core._files import is_stream, write_atomically
from gemm_core._native import BackendError
from gemm_core._terminal import StatusPrinter
from gemm_core.shapes import Shape, ShapeList
from gemm_core.tune import output_file, triton_config, tuning_file
from gemm_core.tune.candidates import TRITON, Candidate, CandidateId, PlanInfo
from gemm_core.tune.device_group import DeviceGroup, ShapeError, open_device_groups
from gemm_core.tune.journal import Journal, default_journal
from gemm_core.tune.options import Options
from gemm_core.tune.output_file import back_up_foreign_file, check_output
from gemm_core.tune.search import TuningTask
from gemm_core.tune.session import Session, ShapeResult
from gemm_core.tune.triton_compiler import NEEDS_TRITON, Compilers
from gemm_core.tune.triton_config import Config, Target, config_from_yaml, target_for
from gemm_core.tune.triton_search import model_microseconds, searched_space
from gemm_core.tune.tuning_file import shape_json
from gemm_core.tune.workers import Deadline, StoppedError, Worker, WorkerError

_HEADINGS = ("M", "N", "K", "group", "split", "warps", "stages", "waves", "instr", "kpack")
_FACTS = ("registers", "shared_bytes", "occupancy", "spilled_bytes")

_CSV_HEADER = "trans,M,N,K,TFLOPS,us"
_SECONDS_FOR_ROUNDS = 1.0


def _dry_run_report(
    shape: Shape, target: Target, options: Options, compilers: Compilers, count: int
) -> dict[str, Any]:
    """Return --dry-run's report on a GEMM: how many Triton configs were pruned, and why.

    The most promising configs are compiled, to report their registers and shared memory.
    """
    shape = shape.for_arch(target.arch)
    report: dict[str, Any] = {"shape": shape_json(shape), "arch": target.arch}
    if reason := triton_config.why_unsupported(shape):
        return report | {"reason": reason}
    space = searched_space(shape, target, options)
    shown: dict[Config, Config] = {}
    if stated := config_from_yaml(shape.config):
        shown[stated.compiled_part] = stated
    # The model cannot rank the other parameters, so every tile is shown before any repeats.
    ranked = model_microseconds(shape, target, space.configs).argsort(kind="stable")
    configs = [Config(*row) for row in space.configs[ranked].tolist()]
    tiles = {(*config[:3], config.num_warps): config for config in reversed(configs)}
    best_of_tiles = [config for config in configs if tiles[*config[:3], config.num_warps] is config]
    for config in (*best_of_tiles, *configs):
        if len(shown) < count:
            shown.setdefault(config.compiled_part, config)
    futures = {config: compilers.compile(shape, config, target) for config in shown.values()}
    kernels = []
    for config, future in futures.items():
        facts = asdict(future.result())
        del facts["code"]
        kernels.append({"config": config._asdict(), **facts})
    return report | {
        "reason": None,
        "configs": space.size,
        "pruned": space.pruned,
        "left": len(configs),
        "kernels_left": len({config.compiled_part for config in configs}),
        "kernels": kernels,
    }


def _dry_run_lines(shape: Shape, report: dict[str, Any]) -> Iterator[str]:
    if report["reason"]:
        yield f"{shape}: {report['reason']}"
        return
    yield f"{shape} on {report['arch']}: {report['configs']:,} Triton configs"
    for rule, count in report["pruned"].items():
        yield f"{-count:>11,}  {rule}"
    yield f"{report['left']:>11,}  left, in {report['kernels_left']:,} kernels; the likeliest:"
    yield (
        "".join(f"{name:>7}" for name in _HEADINGS) + "  registers     shared  occupancy     spills"
    )
    for kernel in report["kernels"]:
        parameters = "".join(f"{value:>7}" for value in kernel["config"].values())
        facts = "".join(f"{kernel[name]:>11}" for name in _FACTS) if kernel["threads"] else ""
        yield f"{parameters}{facts}  {kernel['detail']}".rstrip()


@dataclass
class CheckResult:
    """The result of --benchmark or --compare_wo_tuning for one shape."""

    task: TuningTask
    kernel: str | None = None
    microseconds: float | None = None
    default_microseconds: float | None = None
    failure: str | None = None

    def csv_row(self) -> str:
        shape, microseconds = self.task.shape, self.microseconds or math.nan
        orders = "".join("N" if by_column else "T" for by_column in (shape.col_a, shape.col_b))
        teraflops = shape.flops / microseconds / 1e6
        return f"{orders},{shape.m},{shape.n},{shape.k},{teraflops:.4g},{microseconds:.3f}"

    def as_json(self) -> dict[str, Any]:
        return {
            "shape": shape_json(self.task.shape),
            "device": self.task.devices.setup.device,
            "status": "failed" if self.failure else "correct",
            "reason": self.failure,
            "kernel": self.kernel,
            "microseconds": self.microseconds,
            "default_microseconds": self.default_microseconds,
        }

    def __str__(self) -> str:
        if self.failure:
            return f"{self.task.shape}: failed: {self.failure}"
        text = f"{self.task.shape}: correct in {self.kernel}"
        if self.microseconds and self.default_microseconds:
            ratio = self.default_microseconds / self.microseconds
            text += f"; {self.microseconds:.1f} us, {ratio:.2f}x the untuned default"
        return text


def _benchmark_csv(runs: list[CheckResult]) -> str:
    return "\n".join([_CSV_HEADER, *(run.csv_row() for run in runs if not run.failure), ""])


def _is_our_csv(text: str) -> bool:
    return text.startswith(_CSV_HEADER + "\n")


def _start_compiling(tasks: list[TuningTask]) -> None:
    for task in tasks:
        if task.target and (config := config_from_yaml(task.shape.config)):
            task.compile(config)


def _untuned(task: TuningTask) -> Candidate:
    """Return the untuned baseline: the default kernel of the first back end that runs the GEMM."""
    for candidate in map(Candidate, task.devices.setup.libraries):
        if isinstance(task.devices.call(task.shape, "describe", candidate), PlanInfo):
            return candidate
    raise ShapeError("no back end serves it")


def _run_as_given(task: TuningTask, timed: bool) -> CheckResult:
    """Check, and optionally time, a GEMM with its input file's Triton config, or else `matmul`."""
    devices, shape, run = task.devices, task.shape, CheckResult(task)
    try:
        config = config_from_yaml(shape.config)
        candidate = task.candidate(CandidateId(TRITON, config.name)) if config else Candidate(None)
        info = devices.call(shape, "describe", candidate)
        if not isinstance(info, PlanInfo):
            raise ShapeError(info)
        run.kernel = f"{info.backend} ({info.kernel})"
        if trial := devices.check(shape, candidate):
            raise ShapeError(f"{trial.status}: {trial.detail}")
        if timed:
            rounds = devices.call(
                shape, "compare", [candidate, _untuned(task)], _SECONDS_FOR_ROUNDS
            )
            run.microseconds, run.default_microseconds = map(statistics.median, rounds)
    except (ShapeError, WorkerError) as error:
        run.failure = str(error)
    return run


class Tuner(ExitStack):
    """One run of `gemm-core tune`. Leaving its `with` block ends all worker processes."""

    def __init__(
        self, arguments: argparse.Namespace, options: Options, found: ShapeList, deadline: Deadline
    ) -> None:
        super().__init__()
        self._arguments, self._deadline, self._progress = arguments, deadline, StatusPrinter()
        self._options = options
        self._shapes, notes = found
        self._journal_path = arguments.journal or default_journal()
        self._tuning_path = arguments.tuning_file or tuning_file.default_path()
        if arguments.output:
            inputs = [*arguments.files, *arguments.gemm_size_file]
            stores = self._journal_path, self._tuning_path
            check_output(arguments.output, inputs, stores, as_csv=arguments.benchmark)
        for note in (*notes, *(f"{flag} has no effect here" for flag in arguments.ignored_flags)):
            self._progress.note(note)

    def __enter__(self) -> Self:
        self._journal = Journal(self._journal_path)
        self._compilers = Compilers(self._options, self._journal, self._deadline)
        self.callback(self._compilers.close)
        return self

    def __exit__(self, *error: Any) -> None:
        self._deadline.expire()  # this ends every call in progress
        super().__exit__(*error)

    def run(self) -> int:
        arguments = self._arguments
        if (arguments.dry_run or TRITON in arguments.backend) and not self._compilers.version:
            raise BackendError(f"this {NEEDS_TRITON}")
        try:
            if not (arguments.dry_run or arguments.benchmark or arguments.compare_wo_tuning):
                return self._tune()
            triton_config.check_configs(self._shapes)
            return self._dry_run() if arguments.dry_run else self._check_shapes()
        except StoppedError:
            raise BackendError("the budget ran out before there was a result") from None

    def _open_devices(self, tuning: str | None) -> list[DeviceGroup]:
        """Start the measuring workers. `tuning`, if given, replaces their GEMM_CORE_TUNING."""

        def new_worker() -> Worker:
            environment = {"GEMM_CORE_TUNING": tuning} if tuning else {}
            limit = self._options.memory_bytes
            worker = Worker("gemm_core.tune.measure_worker", environment, limit, self._deadline)
            self.callback(worker.end)
            return worker

        ids = [index for ids in self._arguments.gpu_ids or () for index in ids]
        groups = open_device_groups(self._options, ids, self._arguments.ngpus or None, new_worker)
        for devices in groups:
            self.callback(devices.pool.close)
            for note in devices.notes:
                self._progress.note(note)
        return groups

    def _tasks(self, devices: DeviceGroup) -> list[TuningTask]:
        shared = devices, self._compilers, self._journal, self._options
        return [TuningTask(shape, *shared) for shape in self._shapes]

    def _print(self, line: object) -> None:
        if self._arguments.json:
            self._progress.note(str(line))
        else:
            self._progress.result(str(line))

    def _report(self, results: list[dict[str, Any]], **more: object) -> int:
        if self._arguments.json:
            print(json.dumps({"results": results, **more}, indent=2))
        return int(any(result.get("status") == "failed" for result in results))

    def _dry_run(self) -> int:
        if self._arguments.arch:
            target = target_for(self._arguments.arch)
        elif (devices := self._open_devices("none")[0]).backends == ["cpu"]:
            raise InputError("there is no GPU here, so --dry-run needs an --arch such as gfx942")
        else:
            target = target_for(devices.arch, devices.setup.device)
        reports = []
        for shape in self._shapes:
            count = self._arguments.show
            with self._progress.showing(partial(str, f"compiling for {shape}")):
                reports.append(
                    _dry_run_report(shape, target, self._options, self._compilers, count)
                )
            if not self._arguments.json:
                for line in _dry_run_lines(shape, reports[-1]):
                    self._print(line)
        return self._report(reports)

    def _check_shapes(self) -> int:
        arguments, runs = self._arguments, []
        if arguments.tuning_file:
            tuning_file.read_tunings(arguments.tuning_file)
        groups = self._open_devices(arguments.tuning_file and str(arguments.tuning_file))
        output = arguments.output if arguments.benchmark else None
        if output:
            back_up_foreign_file(output, _is_our_csv, self._progress.note)
        for tasks in map(self._tasks, groups):
            _start_compiling(tasks)
            for task in tasks:
                runs.append(_run_as_given(task, timed=arguments.benchmark))
                self._print(runs[-1])
                is_last = len(runs) == len(groups) * len(tasks)
                if output and (is_last or not is_stream(output)):
                    write_atomically(output, _benchmark_csv(runs).encode())
        return self._report([run.as_json() for run in runs])

    def _tune(self) -> int:
        arguments, path = self._arguments, self._tuning_path
        tuning_file.add_to_file(path, tuning_file.Tunings())  # to fail before the search
        if arguments.output:
            output_file.add_to_file(arguments.output, [], self._progress.note)

        def save(results: list[ShapeResult]) -> None:
            if entries := [result.entry for result in results if result.entry]:
                code = {result.entry.code_name: result.code for result in results if result.entry}
                code.pop("", None)
                tuning_file.add_to_file(path, tuning_file.Tunings(entries, code))
                if arguments.output:
                    output_file.add_to_file(arguments.output, entries, self._progress.note)
            for result in results:
                self._print(result)

        sessions = []
        for devices in self._open_devices("none"):
            self._progress.note(f"tuning on {len(devices.pool.workers)} x {devices.setup.device}")
            tasks = self._tasks(devices)
            if arguments.again:
                for task in tasks:
                    self._journal.forget(task.key)
            sessions.append(Session(tasks, self._deadline, self._progress, save, arguments.verbose))
        with ThreadPoolExecutor(len(sessions)) as threads:
            try:
                list(threads.map(Session.run, sessions))
            except KeyboardInterrupt:
                self._progress.note("stopped; run the same command again to resume")
                raise
            finally:
                self._deadline.expire()
        results = [result for session in sessions for result in session.results]
        if left := sum(result.status == "unfinished" for result in results):
            self._print(f"the budget ran out before {left} of the shapes; run it again to resume")
        self._print(f"the choices are in {path}")
        return self._report([result.as_json() for result in results], tuning_file=str(path))
