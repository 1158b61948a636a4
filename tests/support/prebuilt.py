"""A recipe whose tests run on a package that is there already, so that nothing is built."""

import json
from dataclasses import dataclass
from pathlib import Path

from support.command import Hipship

STAND_IN_EMULATOR = """
[[emulator]]
archs = "{archs}"
command = "env STAND_IN_GPU={gpu}"
"""


def start_daemon(mark):
    """Return shell code that leaves an orphan in a session of its own, which ignores SIGTERM."""
    daemon = f"setsid sh -c 'trap \"\" TERM; touch started; sleep 999; :' '{mark}'"
    return f"({daemon} &); until test -e started; do sleep 0.05; done"


@dataclass
class PrebuiltRecipe:
    hipship: Hipship
    artifacts: Path

    @property
    def directory(self):
        return self.hipship.cwd

    def write(self, command="true", archs="gfx90a", more=""):
        (self.directory / "source").mkdir(exist_ok=True)
        (self.directory / "hipship.toml").write_text(
            '[package]\nname = "demo"\nsource = "source"\n'
            f'[matrix]\nrocm = "5.7"\narchs = "{archs}"\n'
            f"[test]\ncommand = {json.dumps(command)}\n{more}"
        )

    def emulate(self, archs, gpu="{arch}", more=""):
        file = self.directory / "emulators.toml"
        file.write_text(STAND_IN_EMULATOR.format(archs=archs, gpu=gpu) + more)
        return ["--emulators", file]

    def start(self, *flags, **options):
        return self.hipship.start("test", "--artifacts", self.artifacts, *flags, **options)

    def run(self, *flags, **options):
        return self.hipship("test", "--artifacts", self.artifacts, "--json", *flags, **options)

    def cells(self, *flags, **options):
        """Run the tests, and return the cells by architecture."""
        return {cell["arch"]: cell for cell in self.run(*flags, **options).json["cells"]}


def outcomes(cells):
    return {arch: (cell["status"], cell["level"]) for arch, cell in cells.items()}
