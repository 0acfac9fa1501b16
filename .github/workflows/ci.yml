name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # The snapshots of compile errors quote this release's wording.
      - run: rustup toolchain install 1.95.0 --profile default && rustup default 1.95.0
      # For Postgres 18.
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run

  packages:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # The oldest Rust that the crates claim to build on.
      - run: rustup toolchain install 1.95.0 --profile default && rustup default 1.95.0
      - run: scripts/check-packages
