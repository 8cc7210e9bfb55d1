name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # The tests compare with Debian 12's toolchains.
    container:
      image: python:3.11-bookworm
      options: --cap-add=SYS_PTRACE
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  wheels:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: pypa/cibuildwheel@v3.1
      - run: pipx run build --sdist --outdir wheelhouse
      - run: pipx install wheelhouse/*.tar.gz && tools/smoke-test
      - uses: actions/upload-artifact@v4
        with:
          name: distributions
          path: wheelhouse
