"""What a job runs: the work in a folder, whose outcome it leaves there."""

import pickle
import sys
from pathlib import Path

from hipship.util import progress
from hipship.util.errors import HipshipError, explaining_os_errors
from hipship.util.files import replacing

WORK, OUTCOME = "work.pickle", "outcome.pickle"


class _ToJobLog(progress.Listener):
    def noted(self, message: str) -> None:
        sys.stderr.write(f"{message}\n")


def main(directory: Path) -> None:
    """The folder is private to the user who submitted the job, so its pickle is theirs."""
    progress.listen(_ToJobLog())
    work = pickle.loads((directory / WORK).read_bytes())
    try:
        with explaining_os_errors():
            outcome = work()
    except HipshipError as error:
        outcome = error
    with replacing(directory / OUTCOME) as stream:
        pickle.dump(outcome, stream)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
