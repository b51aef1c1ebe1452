# Builds and publishes the wheels and the image for a tag such as v0.1.0.
#
# NEVER RUN: only actionlint has checked this file. docs/release.md lists what it needs first.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  build:
    # The oldest glibc with a g++ 12, since the wheel and the bundle need the builder's.
    runs-on: ubuntu-22.04
    timeout-minutes: 90
    env:
      CC: gcc-12
      NVCC_CCBIN: g++-12
      VAESTREAM_CUDA: pinned
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: |
          grep -xF "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
          grep -xF "version = \"${GITHUB_REF_NAME#v}\"" deploy/wheel/pyproject.toml
      - uses: mamba-org/setup-micromamba@v2
      - name: Build and test
        run: >-
          tools/bazel test --action_env=NVCC_CCBIN //deploy:wheels //deploy:bundle
          //tests/deploy:wheels_test //tests/deploy:bundle_test
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: bazel-bin/deploy/wheels/*.whl
          if-no-files-found: error
      - uses: actions/upload-artifact@v4
        with:
          name: bundle
          path: bazel-bin/deploy/vaestream.tar.gz
          if-no-files-found: error

  wheels:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write # For trusted publishing, which needs no stored token.
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: wheels
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  image:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: bundle
          path: build
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ secrets.IMAGE_USER }}
          password: ${{ secrets.IMAGE_TOKEN }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: deploy/Dockerfile
          push: true
          tags: ${{ vars.IMAGE_REGISTRY }}/${{ vars.IMAGE_NAME }}:${{ github.ref_name }}
