"""`python -m gemm_core` is the `gemm-core` command."""

from gemm_core.cli import main

raise SystemExit(main())
