name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        script: [.ci/run, scripts/e2e]
    container:
      image: rust:1.95-bookworm
      # The tests make namespaces of their own.
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          # One scenario builds the last release.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: ${{ matrix.script }}
