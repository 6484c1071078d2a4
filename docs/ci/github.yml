# For a repository of the SPIR-V translator. docs/ci.md explains it.
name: Translator
on:
  pull_request:
  push:
    branches: [amd-staging]

permissions:
  contents: read
  packages: read

env:
  CHOICE: --toolchain amd-staging --arch gfx942,amdgcnspirv
  GFXFORGE_REMOTE: ghcr.io/example/rocm-cache

defaults:
  run:
    shell: bash

jobs:
  publish:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    container: ghcr.io/example/rocm:devel
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - &login
        name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          mkdir -p ~/.docker
          echo "{\"auths\": {\"ghcr.io\": {\"username\": \"ci\", \"password\": \"$TOKEN\"}}}" > ~/.docker/config.json
      - run: |
          read -ra choice <<< "$CHOICE"
          gfxforge build "${choice[@]}" --push
          gfxforge image "${choice[@]}" --push ghcr.io/example/rocm:devel

  lit:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    container: ghcr.io/example/rocm:devel
    steps:
      - uses: actions/checkout@v4
      - *login
      - name: Test against the base, and pack the examples
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          read -ra choice <<< "$CHOICE"
          git config --global safe.directory "$PWD"
          gfxforge test "${choice[@]}" --suite translator --source "translator@$BASE" --json > /tmp/base.json || [ $? = 1 ]
          gfxforge test "${choice[@]}" --suite translator --source translator=. --baseline /tmp/base.json --markdown "$GITHUB_STEP_SUMMARY"
          gfxforge test "${choice[@]}" --suite hip-basic --source translator=. --pack /tmp/examples.bundle
      - uses: actions/upload-artifact@v4
        with:
          name: examples
          path: /tmp/examples.bundle

  gpu:
    needs: lit
    runs-on: [self-hosted, linux]
    container:
      image: ghcr.io/example/rocm:devel
      options: --device /dev/kfd --device /dev/dri
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: examples
      - run: gfxforge test --from examples.bundle --require ran --markdown "$GITHUB_STEP_SUMMARY"
