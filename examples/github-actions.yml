# Copy to .github/workflows/pagedcheck.yml in your vLLM fork, and set the repository variable
# PAGEDCHECK_URL to the git URL of pagedcheck.
name: pagedcheck

# The gate runs the pull request's code, as tests do. Never use pull_request_target for it.
on:
  pull_request:
    paths:
      - "vllm/v1/**"
      - "vllm/config/**"
      - "vllm/distributed/kv_transfer/**"

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      # This checks out the merge commit, whose first parent is the base branch.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        env:
          PAGEDCHECK_URL: ${{ vars.PAGEDCHECK_URL }}
        # Installing a CPU build of torch first saves gigabytes of CUDA libraries.
        run: pip install "pagedcheck[vllm] @ git+$PAGEDCHECK_URL"
      - name: Gate
        run: pagedcheck gate --base HEAD^1 --head . --out "$RUNNER_TEMP/pagedcheck"
      - name: Summary
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/pagedcheck/report.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: pagedcheck
          path: ${{ runner.temp }}/pagedcheck
