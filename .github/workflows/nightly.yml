name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100.1 --profile minimal && rustup default 1.100.1
      - name: Fuzz for an hour, from seeds that no other night has had
        run: cargo run --locked --release -p ottla-sim -- run --for 3600s --seeds "$(date +%s)000000.."
      - name: Check that the simulator catches planted bugs
        run: cargo run --locked --release -p ottla-sim -- teeth

  crashes:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      OTTLA_BIN: ${{ github.workspace }}/target/release/ottla
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100.1 --profile minimal && rustup default 1.100.1
      - run: sudo apt-get update && sudo apt-get install -y xfsprogs
      - run: cargo build --locked --release -p ottla -p ottla-tests
      - run: target/release/ottla-crash kill --rounds 100
      - run: sudo -E target/release/ottla-crash power-cut --rounds 20
      - run: sudo -E target/release/ottla-crash full-disk
