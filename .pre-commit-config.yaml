# The project's own tools, so that a commit is checked exactly as CI checks it.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        pass_filenames: false
        files: \.(py|pyi|c|h|toml)$
