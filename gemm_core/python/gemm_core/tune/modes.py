"""Sets a run up, does what the flags ask, and reports."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from gemm_core._errors import InputError
from gemm_core._files import is_stream, write_atomically
from gemm_core._native import BackendError
from gemm_core.shapes import ShapeList
from gemm_core.tune import dry_run, given_configs, results_file, tuning_file
from gemm_core.tune.arguments import check_configs, default_journal
from gemm_core.tune.compilers import NEEDS_TRITON, Compilers
from gemm_core.tune.journal import Journal
from gemm_core.tune.options import Options
from gemm_core.tune.progress import StatusPrinter
from gemm_core.tune.records import TRITON
from gemm_core.tune.results_file import back_up_foreign_file, check_output
from gemm_core.tune.rig import DeviceGroup, open_device_groups
from gemm_core.tune.session import Session, ShapeResult
from gemm_core.tune.subject import TuningTask
from gemm_core.tune.targets import target_for
from gemm_core.tune.workers import Deadline, StoppedError, Worker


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
            check_configs(self._shapes)
            return self._dry_run() if arguments.dry_run else self._run_as_given()
        except StoppedError:
            raise BackendError("the budget ran out before there was a result") from None

    def _open_devices(self, tuning: str | None) -> list[DeviceGroup]:
        """Start the measuring workers. `tuning`, if given, replaces their GEMM_CORE_TUNING."""

        def new_worker() -> Worker:
            environment = {"GEMM_CORE_TUNING": tuning} if tuning else {}
            limit = self._options.memory_bytes
            worker = Worker("gemm_core.tune.measuring", environment, limit, self._deadline)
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
                reports.append(dry_run._dry_run_report(shape, target, self._options, self._compilers, count))
            if not self._arguments.json:
                for line in dry_run._dry_run_lines(shape, reports[-1]):
                    self._print(line)
        return self._report(reports)

    def _run_as_given(self) -> int:
        arguments, runs = self._arguments, []
        if arguments.tuning_file:
            tuning_file.read_tunings(arguments.tuning_file)
        groups = self._open_devices(arguments.tuning_file and str(arguments.tuning_file))
        output = arguments.output if arguments.benchmark else None
        if output:
            back_up_foreign_file(output, given_configs.is_our_csv, self._progress.note)
        for tasks in map(self._tasks, groups):
            given_configs.start_compiling(tasks)
            for task in tasks:
                runs.append(given_configs.run_as_given(task, timed=arguments.benchmark))
                self._print(runs[-1])
                is_last = len(runs) == len(groups) * len(tasks)
                if output and (is_last or not is_stream(output)):
                    write_atomically(output, given_configs.benchmark_csv(runs).encode())
        return self._report([run.as_json() for run in runs])

    def _tune(self) -> int:
        arguments, path = self._arguments, self._tuning_path
        tuning_file.add_to_file(path, tuning_file.Tunings())  # to fail before the search
        if arguments.output:
            results_file.add_to_file(arguments.output, [], self._progress.note)

        def save(results: list[ShapeResult]) -> None:
            if entries := [result.entry for result in results if result.entry]:
                code = {result.entry.code_name: result.code for result in results if result.entry}
                code.pop("", None)
                tuning_file.add_to_file(path, tuning_file.Tunings(entries, code))
                if arguments.output:
                    results_file.add_to_file(arguments.output, entries, self._progress.note)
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
