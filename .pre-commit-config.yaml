# The hooks call the Makefile, so they use the same pinned versions as CI.
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        types_or: [python, jupyter, toml]
        pass_filenames: false
        stages: [pre-commit]
      - id: types
        name: make types
        entry: make types
        language: system
        types_or: [python, toml]
        pass_filenames: false
        stages: [pre-push]
