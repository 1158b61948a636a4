"""The program of a Slurm job: it calls a pickled function, and pickles the result or error."""

import pickle
import sys
from pathlib import Path

from hipship.util import progress
from hipship.util.errors import HipshipError, translate_os_errors
from hipship.util.files import atomic_write

WORK, OUTCOME = "work.pickle", "outcome.pickle"


class _ToJobLog(progress.Listener):
    def noted(self, message: str) -> None:
        sys.stderr.write(f"{message}\n")


def main(directory: Path) -> None:
    """Call the function pickled in `directory`, which is private to the user and so trusted."""
    progress.listen(_ToJobLog())
    work = pickle.loads((directory / WORK).read_bytes())
    try:
        with translate_os_errors():
            outcome = work()
    except HipshipError as error:
        outcome = error
    with atomic_write(directory / OUTCOME) as stream:
        pickle.dump(outcome, stream)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
