# Every check is a target of the Makefile, so it runs the same way on a contributor's machine.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.target }} (Python ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # The pinned versions are for Python 3.11 and ArviZ 0.23. Later Pythons take the newest, with ArviZ 1.x.
        include:
          - { target: lint types docs, python: "3.11" }
          - { target: test, python: "3.11" }
          - { target: test, python: "3.12", options: PINS= }
          - { target: test, python: "3.13", options: PINS= }
          - { target: tutorials, python: "3.11" }
          - { target: tutorials, python: "3.13", options: PINS= }
          - { target: wheel, python: "3.11", options: ARGS=--full }
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: |
            setup.cfg
            requirements/pinned.txt
      - run: make ${{ matrix.target }} ${{ matrix.options }}
