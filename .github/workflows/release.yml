# A tag such as v0.1.0 makes a draft release. Publishing it, and the npm tarballs, is done by hand.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-22.04 }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable --no-self-update
      - run: cargo build --workspace --release --locked
      - name: Check the version, and search the example library
        run: |
          test "$(target/release/skill-hub --version)" = "skill-hub ${GITHUB_REF_NAME#v}"
          target/release/skill-hub --library skill-hub/example-library search pdf extract
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          if-no-files-found: error
          path: |
            target/release/skill-hub
            target/release/pi-brainstorm
            target/release/pi-openviking
            target/release/*.exe

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v5
        with:
          path: built
      - name: Package
        run: |
          chmod +x built/linux-x64/*
          platforms=()
          for dir in built/*; do platforms+=("${dir#built/}=$dir"); done
          node .ci/package.ts dist "${platforms[@]}"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
