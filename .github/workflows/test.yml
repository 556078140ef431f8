name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-versions]
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu  # spares the CUDA build's gigabytes
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the tests run earlier releases, to see that what they stored still opens
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make ${{ matrix.target }}
