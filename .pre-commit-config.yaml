# The checks of `make lint`. Turn them on with: make setup-dev && .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: make --silent ruff
        language: system
        pass_filenames: false
        types_or: [python, pyi, toml]
      - id: mypy
        name: mypy and import order
        entry: make --silent mypy imports
        language: system
        pass_filenames: false
        types_or: [python, pyi, toml]
      - id: clang-format
        name: clang-format
        entry: make --silent clang-format
        language: system
        pass_filenames: false
        files: \.(c|h|cpp|hpp|cu|cuh|hip)$
