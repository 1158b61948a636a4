"""A place where commands run, with a log of them."""

from abc import ABC, abstractmethod
from pathlib import Path

from hipship.base import process
from hipship.base.diagnose import failure
from hipship.base.process import Command
from hipship.base.urls import redact_log


class Shell(ABC):
    log: Path | None

    @abstractmethod
    def wrap(self, command: Command) -> list[str | Path]:
        """The command that this machine runs in its place."""

    def run(self, command: Command, timeout: float | None = None) -> process.CommandResult:
        self.write_log(f"\n$ {process.render(command)}\n")
        result = process.run(self.wrap(command), log=self.log, timeout=timeout)
        if self.log:
            redact_log(self.log, result.stdout)
        return result

    def capture(self, command: Command, timeout: float | None = None) -> process.CommandResult:
        """With standard output alone, which the log does not keep apart from warnings."""
        result = process.run(self.wrap(command), timeout=timeout)
        self.write_log(f"\n$ {process.render(command)}\n{result.output}\n")
        return result

    def check(self, what: str, command: Command, remedy: str = "") -> None:
        result = self.run(command)
        if not result.ok:
            raise failure(what, result.output, self.log, remedy)

    def read(self, what: str, command: Command) -> str:
        result = self.capture(command)
        if not result.ok:
            raise failure(what, result.output, self.log)
        return result.stdout

    def write_log(self, text: str) -> None:
        if self.log:
            with self.log.open("a", errors="backslashreplace") as stream:
                stream.write(text)
            redact_log(self.log, text)
