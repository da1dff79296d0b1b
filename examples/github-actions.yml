# Copy to .github/workflows/pagedcheck.yml in your vLLM fork, and set the repository variable
# PAGEDCHECK_URL to the git URL of pagedcheck. PAGEDCHECK_REF pins a tag or a branch of it.
name: pagedcheck

# The gate runs the pull request's code, as tests do. Never use pull_request_target for it.
# There is no `paths` filter, since a required check that is filtered out never reports.
on:
  pull_request:
  merge_group:
  # Only the pull request that saved a cache can read it, but all can read those saved on main.
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      # For a pull request this is the merge commit, whose first parent is the base branch.
      - uses: actions/checkout@v6
        with:
          # A merge queue that rebases has its base further back.
          fetch-depth: ${{ github.event_name == 'merge_group' && 250 || 2 }}
          persist-credentials: false
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.11"

      - name: Fetch pagedcheck
        id: source
        env:
          URL: ${{ vars.PAGEDCHECK_URL }}
          REF: ${{ vars.PAGEDCHECK_REF }}
        run: |
          git clone --quiet --depth 1 ${REF:+--branch "$REF"} \
            "${URL:?Set the repository variable PAGEDCHECK_URL}" "$RUNNER_TEMP/source"
          echo "commit=$(git -C "$RUNNER_TEMP/source" rev-parse HEAD)" >> "$GITHUB_OUTPUT"
          echo "PAGEDCHECK_CACHE=$RUNNER_TEMP/cache" >> "$GITHUB_ENV"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - uses: actions/cache/restore@v5
        id: venv
        with:
          path: ${{ runner.temp }}/venv
          key: pagedcheck-venv-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ steps.source.outputs.commit }}
      - name: Install
        if: steps.venv.outputs.cache-hit != 'true'
        # The CPU build of torch saves gigabytes of CUDA libraries.
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install torch --index-url https://download.pytorch.org/whl/cpu
          "$RUNNER_TEMP/venv/bin/pip" install "$RUNNER_TEMP/source[vllm]"
      - uses: actions/cache/save@v5
        if: steps.venv.outputs.cache-hit != 'true'
        with:
          path: ${{ runner.temp }}/venv
          key: ${{ steps.venv.outputs.cache-primary-key }}

      # The files are named by content, so any older cache is safe, and two can share a folder.
      # With one key for both, a pull request's own cache would hide a newer one of main's.
      - name: Restore main's results
        uses: actions/cache/restore@v5
        with:
          path: |
            ${{ runner.temp }}/cache/results
            ${{ runner.temp }}/cache/bytecode
            ${{ runner.temp }}/cache/native
            ${{ runner.temp }}/cache/ttir
          key: pagedcheck-push-${{ github.run_id }}
          restore-keys: pagedcheck-push-
      - name: Restore this pull request's results
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v5
        with:
          path: |
            ${{ runner.temp }}/cache/results
            ${{ runner.temp }}/cache/bytecode
            ${{ runner.temp }}/cache/native
            ${{ runner.temp }}/cache/ttir
          key: pagedcheck-pull_request-${{ github.run_id }}
          restore-keys: pagedcheck-pull_request-

      - name: Gate
        if: github.event_name != 'push'
        env:
          BASE: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}
        run: pagedcheck gate --base "$BASE" --head . --out "$RUNNER_TEMP/pagedcheck"
      - name: Search main for the pull requests to come
        if: github.event_name == 'push'
        # One tree named twice is searched all the same, and its results are cached.
        run: pagedcheck gate --base HEAD --head HEAD

      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && github.event_name != 'merge_group' }}
        with:
          path: |
            ${{ runner.temp }}/cache/results
            ${{ runner.temp }}/cache/bytecode
            ${{ runner.temp }}/cache/native
            ${{ runner.temp }}/cache/ttir
          key: pagedcheck-${{ github.event_name }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Summary
        if: ${{ !cancelled() && github.event_name != 'push' }}
        run: |
          cat "$RUNNER_TEMP/pagedcheck/report.md" >> "$GITHUB_STEP_SUMMARY" ||
            echo "pagedcheck wrote no report. See the log." >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && github.event_name != 'push' }}
        with:
          name: pagedcheck
          path: ${{ runner.temp }}/pagedcheck
