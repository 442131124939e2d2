name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.10", command: oldest }
          - { python: "3.15", command: test }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default. The others are for kernels: 3.11 wrote the stored sample.
          python-version: |
            3.8
            3.11
            3.13
            ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends openssh-server r-cran-irkernel r-cran-data.table r-cran-dplyr r-cran-ggplot2
      - run: python dev.py ${{ matrix.command }}

  other-systems:
    # What these systems promise: a death is noticed and explained, and the variables come back.
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python dev.py test --collect-only -qq
      - run: >
          python dev.py test tests/core tests/host tests/headless tests/test_cli.py
          tests/server/test_deaths.py tests/server/test_windows.py
          tests/server/test_portable_link.py tests/server/test_restore.py
