"""Follows docs/tutorial.md, command by command."""

import os
import sys
from pathlib import Path

from support.command import ON_THE_HOST
from support.console import follow


def test_the_tutorial(new_cache, tmp_path):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, **ON_THE_HOST, "PATH": path, "HIPSHIP_CACHE": str(new_cache())}
    follow("tutorial.md", tmp_path, environment)
