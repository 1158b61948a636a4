"""Sets a run up, does what the flags ask, and reports."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from gemm_core._errors import InputError
from gemm_core._files import is_stream, write_whole
from gemm_core._native import BackendError
from gemm_core.shapes import ShapeList
from gemm_core.tune import dry_run, given_configs, results_file, tuning_file
from gemm_core.tune.arguments import check_configs, default_journal
from gemm_core.tune.compilers import NEEDS_TRITON, Compilers
from gemm_core.tune.journal import Journal
from gemm_core.tune.options import Options
from gemm_core.tune.progress import Progress
from gemm_core.tune.records import TRITON
from gemm_core.tune.results_file import check_output, make_room
from gemm_core.tune.rig import Rig, open_rigs
from gemm_core.tune.session import Outcome, Session
from gemm_core.tune.subject import Subject
from gemm_core.tune.targets import target_for
from gemm_core.tune.workers import Deadline, StoppedError, Worker


class Tuner(ExitStack):
    """One run of `gemm-core tune`. Leaving its `with` block ends all worker processes."""

    def __init__(
        self, arguments: argparse.Namespace, options: Options, found: ShapeList, deadline: Deadline
    ) -> None:
        super().__init__()
        self._arguments, self._deadline, self._progress = arguments, deadline, Progress()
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

    def _open_rigs(self, tuning: str | None) -> list[Rig]:
        """Start the measuring workers. `tuning`, if given, replaces their GEMM_CORE_TUNING."""

        def new_worker() -> Worker:
            environment = {"GEMM_CORE_TUNING": tuning} if tuning else {}
            limit = self._options.memory_bytes
            worker = Worker("gemm_core.tune.measuring", environment, limit, self._deadline)
            self.callback(worker.end)
            return worker

        ids = [index for group in self._arguments.gpu_ids or () for index in group]
        rigs = open_rigs(self._options, ids, self._arguments.ngpus or None, new_worker)
        for rig in rigs:
            self.callback(rig.pool.close)
            for note in rig.notes:
                self._progress.note(note)
        return rigs

    def _subjects(self, rig: Rig) -> list[Subject]:
        shared = rig, self._compilers, self._journal, self._options
        return [Subject(shape, *shared) for shape in self._shapes]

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
        elif (rig := self._open_rigs("none")[0]).backends == ["cpu"]:
            raise InputError("there is no GPU here, so --dry-run needs an --arch such as gfx942")
        else:
            target = target_for(rig.arch, rig.setup.device)
        reports = []
        for shape in self._shapes:
            count = self._arguments.show
            with self._progress.showing(partial(str, f"compiling for {shape}")):
                reports.append(dry_run.survey(shape, target, self._options, self._compilers, count))
            if not self._arguments.json:
                for line in dry_run.lines_of(shape, reports[-1]):
                    self._print(line)
        return self._report(reports)

    def _run_as_given(self) -> int:
        arguments, runs = self._arguments, []
        if arguments.tuning_file:
            tuning_file.read_tunings(arguments.tuning_file)
        rigs = self._open_rigs(arguments.tuning_file and str(arguments.tuning_file))
        output = arguments.output if arguments.benchmark else None
        if output:
            make_room(output, given_configs.is_our_csv, self._progress.note)
        for subjects in map(self._subjects, rigs):
            given_configs.start_compiling(subjects)
            for subject in subjects:
                runs.append(given_configs.run_as_given(subject, timed=arguments.benchmark))
                self._print(runs[-1])
                is_last = len(runs) == len(rigs) * len(subjects)
                if output and (is_last or not is_stream(output)):
                    write_whole(output, given_configs.csv_of(runs).encode())
        return self._report([run.as_json() for run in runs])

    def _tune(self) -> int:
        arguments, path = self._arguments, self._tuning_path
        tuning_file.add_to_file(path, tuning_file.Tunings())  # to fail before the search
        if arguments.output:
            results_file.add_to_file(arguments.output, [], self._progress.note)

        def save(outcomes: list[Outcome]) -> None:
            if entries := [outcome.entry for outcome in outcomes if outcome.entry]:
                code = {
                    outcome.entry.code_name: outcome.code for outcome in outcomes if outcome.entry
                }
                code.pop("", None)
                tuning_file.add_to_file(path, tuning_file.Tunings(entries, code))
                if arguments.output:
                    results_file.add_to_file(arguments.output, entries, self._progress.note)
            for outcome in outcomes:
                self._print(outcome)

        sessions = []
        for rig in self._open_rigs("none"):
            self._progress.note(f"tuning on {len(rig.pool.workers)} x {rig.setup.device}")
            subjects = self._subjects(rig)
            if arguments.again:
                for subject in subjects:
                    self._journal.forget(subject.key)
            sessions.append(
                Session(subjects, self._deadline, self._progress, save, arguments.verbose)
            )
        with ThreadPoolExecutor(len(sessions)) as threads:
            try:
                list(threads.map(Session.run, sessions))
            except KeyboardInterrupt:
                self._progress.note("stopped; run the same command again to resume")
                raise
            finally:
                self._deadline.expire()
        outcomes = [outcome for session in sessions for outcome in session.outcomes]
        if left := sum(outcome.status == "unfinished" for outcome in outcomes):
            self._print(f"the budget ran out before {left} of the shapes; run it again to resume")
        self._print(f"the choices are in {path}")
        return self._report([outcome.as_json() for outcome in outcomes], tuning_file=str(path))
