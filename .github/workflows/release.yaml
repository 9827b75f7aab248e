name: Release
on:
  push:
    tags: ["v*"]

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, name: linux-x86_64}
          - {runner: ubuntu-22.04-arm, name: linux-aarch64}
          - {runner: macos-latest, name: macos-aarch64}
          - {runner: windows-latest, name: windows-x86_64, ending: .exe}
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      PACKAGE: mongopipe-${{ github.ref_name }}-${{ matrix.name }}
      PROGRAM: target/release/mongopipe${{ matrix.ending }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100 --profile minimal
      - run: cargo +1.100 build --release --locked
      - run: |
          mkdir -p "$PACKAGE/completions"
          cp -r "$PROGRAM" README.md LICENSE docs examples "$PACKAGE"
          "$PROGRAM" man "$PACKAGE/man"
          for shell in bash zsh fish powershell; do
            "$PROGRAM" completions "$shell" > "$PACKAGE/completions/mongopipe.$shell"
          done
          tar -czf "$PACKAGE.tar.gz" "$PACKAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: "*.tar.gz"

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
