"""Runs the `gemm-core` command as `python -m gemm_core`."""

from gemm_core.cli import main

raise SystemExit(main())
