name: Test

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
  # The linters, the manual, the wheel and the tests. The Makefile needs a POSIX system.
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test
        env:
          PIP_NO_CACHE_DIR: "1" # Torch brings CUDA's libraries, and the disk holds one copy.

  others:
    strategy:
      fail-fast: false
      matrix:
        include:
          - system: macos-latest # On Arm.
            left-out: test_two_ranks_equal_one_process # It names Linux's loopback interface.
          - system: windows-latest # It has no fork either.
            left-out: test_two_ranks_equal_one_process or (test_in_a_worker_process and fork)
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      # Some tests compare the files in the repository byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install as a user would
        run: |
          python -m pip install --upgrade pip
          python -m pip install --constraint constraints.txt --editable .
      - name: Solve a first problem, and compile the rest
        run: |
          matchless demo
          matchless compile
      - run: python -m pip install --constraint constraints.txt --group test
      - run: python -m pytest --numprocesses 2 -k "not (${{ matrix.left-out }})"
        env:
          OMP_WAIT_POLICY: passive
          PYTHONUTF8: "1" # The tests write their inputs in Python's default encoding.
