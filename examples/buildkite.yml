# Add this step to your vLLM fork's pipeline, and set PAGEDCHECK_URL to the git URL of pagedcheck.
# PAGEDCHECK_REF pins a tag or a branch of it.
# The gate runs the pull request's code, as tests do: use an agent that holds no secrets.
steps:
  - label: pagedcheck
    if: build.pull_request.id != null
    timeout_in_minutes: 20
    artifact_paths: "pagedcheck-out/*"
    # A pull request's code can write to the cache, and a shared one would let it forge the verdicts
    # of others. So each has its own volume. Keep this step where a pull request can't edit the name.
    # Volumes need hosted agents. On your own, link these paths to a folder for each pull request.
    cache:
      name: "pagedcheck-${BUILDKITE_PULL_REQUEST}"
      size: 20g
      paths:
        - .pagedcheck/tools
        - .pagedcheck/cache/results
        - .pagedcheck/cache/bytecode
        - .pagedcheck/cache/native
        - .pagedcheck/cache/ttir
    command: |
      set -eu
      export PAGEDCHECK_CACHE="$$PWD/.pagedcheck/cache"
      mkdir -p .pagedcheck/tools
      # A venv can't move, and the checkout's path differs from agent to agent.
      venv="$$(realpath .pagedcheck/tools)/venv"
      source="$$(mktemp -d)"
      trap 'rm -rf "$$source"' EXIT
      git clone --quiet --depth 1 $${PAGEDCHECK_REF:+--branch "$$PAGEDCHECK_REF"} \
        "$${PAGEDCHECK_URL:?Set it to the git URL of pagedcheck}" "$$source"
      wanted="$$(git -C "$$source" rev-parse HEAD) $$(python3 --version) $$venv"
      if ! grep -qsxF "$$wanted" "$$venv/installed"; then
        python3 -m venv --clear "$$venv"
        # The CPU build of torch saves gigabytes of CUDA libraries.
        "$$venv/bin/pip" install torch --index-url https://download.pytorch.org/whl/cpu
        "$$venv/bin/pip" install "$${source}[vllm]"
        echo "$$wanted" > "$$venv/installed"
      fi

      git fetch origin "$$BUILDKITE_PULL_REQUEST_BASE_BRANCH"
      base="$$(git merge-base FETCH_HEAD HEAD)"
      status=0
      "$$venv/bin/pagedcheck" gate --base "$$base" --head . --out pagedcheck-out || status=$$?
      style="$$([ "$$status" = 0 ] && echo success || echo error)"
      { cat pagedcheck-out/report.md || echo "pagedcheck wrote no report. See the log."; } |
        buildkite-agent annotate --context pagedcheck --style "$$style"
      exit "$$status"
