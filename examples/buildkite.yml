# Add this step to your vLLM fork's pipeline, and set PAGEDCHECK_URL to the git URL of pagedcheck.
# The gate runs the pull request's code, as tests do: use an agent that holds no secrets.
# Installing a CPU build of torch before pagedcheck saves gigabytes of CUDA libraries.
steps:
  - label: pagedcheck
    if: build.pull_request.id != null
    timeout_in_minutes: 20
    artifact_paths: "pagedcheck-out/*"
    command: |
      tools="$$(mktemp -d)"
      python3 -m venv "$$tools"
      "$$tools/bin/pip" install "pagedcheck[vllm] @ git+$$PAGEDCHECK_URL"
      git fetch origin "$$BUILDKITE_PULL_REQUEST_BASE_BRANCH"
      base="$$(git merge-base FETCH_HEAD HEAD)"
      status=0
      "$$tools/bin/pagedcheck" gate --base "$$base" --head . --out pagedcheck-out || status=$$?
      style="$$([ "$$status" = 0 ] && echo success || echo error)"
      buildkite-agent annotate --context pagedcheck --style "$$style" < pagedcheck-out/report.md
      exit "$$status"
