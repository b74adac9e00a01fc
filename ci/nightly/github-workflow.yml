# Copy this to .github/workflows/ in a repository that has a scenario in nightly.toml. The runner needs
# putget on its PATH. It is self-hosted, because a history is of one machine.
name: putget nightly

on:
  schedule:
    - cron: "30 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Take this run as the start of a new baseline
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  nightly:
    runs-on: [self-hosted, linux]
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - name: Measure and judge
        env:
          ACCEPT: ${{ inputs.accept && '--accept' || '' }}
        # The history is outside the workspace, which each checkout cleans.
        run: putget nightly nightly.toml --history "$HOME/putget-history" ${ACCEPT:+"$ACCEPT"}
      - name: Summarise
        if: ${{ !cancelled() }}
        run: |
          putget report "$HOME/putget-history" --out reports
          cat reports/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: putget-nightly
          path: reports
