"""The final rounds of a search, with simulated times."""

from gemm_core.shapes import Shape
from gemm_core.tune.candidates import TRITON, Candidate, CandidateId, PlanInfo, Setup, Trial
from gemm_core.tune.search import TuningTask, choose_winner
from gemm_core.tune.triton_config import Config, Kernel, parse_config
from gemm_core.tune.workers import WorkerError, finished

DEFAULT = CandidateId("hip", "")
SMALL, LARGE = (CandidateId(TRITON, Config(side, side, 32).name) for side in (32, 128))


class FakeTask(TuningTask):
    """A task that is also its own device group. A candidate without rounds crashes."""

    def __init__(self, rounds):
        self.shape, self.devices, self.setup = Shape(8, 8, 8), self, Setup("A GPU", {"hip": "HIP"})
        self.trials = dict.fromkeys(rounds, Trial("ok", 1.0))
        self.record = self.trials.__setitem__
        self._rounds = {self.candidate(key): times for key, times in rounds.items()}

    def candidate(self, candidate_id):
        if candidate_id.source != TRITON:
            return Candidate(*candidate_id)
        config = parse_config(candidate_id.name)
        return Kernel("ok", code=config.name.encode()).candidate(config, "hip")

    def call(self, _, function, argument, *__):
        if function == "describe":
            return PlanInfo("a problem", "A GPU", "HIP", argument.backend, "a kernel")
        if not all(rounds := [self._rounds[key] for key in argument]):
            raise WorkerError("crashed", "Aborted")
        return rounds

    def measure(self, _, candidate):
        return finished(Trial("ok", 1.0) if self._rounds[candidate] else Trial("crashed"))

    def check(self, *_):
        return None


def test_the_stored_code_and_the_exported_config_are_of_one_kernel():
    erratic = [50, 50, 50, 80, 150, 150, 150]
    entry, code = choose_winner(
        FakeTask({DEFAULT: [100] * 7, SMALL: erratic, LARGE: [90] * 7}), DEFAULT, 1
    )
    assert code.decode() == entry.triton_config.name == LARGE.name


def test_a_finalist_that_crashes_does_not_fail_the_shape():
    task = FakeTask({DEFAULT: [100] * 7, SMALL: None, LARGE: [90] * 7})
    assert choose_winner(task, DEFAULT, 1)[0].triton_config.name == LARGE.name
    assert task.trials[SMALL].status == "crashed"
