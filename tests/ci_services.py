"""Just enough of GitHub Actions and Buildkite to run the examples. Anything else is an error."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    status: int
    """That of the first command that failed."""
    report: str
    """The step summary, or the annotation."""
    artifacts: set[str]


def _bash(script, checkout, variables):
    return subprocess.run(["bash", "-e", "-c", script], cwd=checkout, env=variables).returncode


def _read(path):
    return path.read_text() if path.exists() else ""


def _pairs(path):
    return dict(line.split("=", 1) for line in _read(path).splitlines())


class GitHub:
    def __init__(self, workflow, folder):
        [self.job] = workflow["jobs"].values()
        self.events = workflow[True]  # YAML reads `on` as a boolean.
        self.folder, self.temp = folder, folder / "temp"
        self.caches, self.num_runs, self.context = {}, 0, {}

    def run(self, checkout, variables, pull=1, event="pull_request", base_sha=""):
        assert event in self.events
        self.num_runs += 1
        self.scope = {"pull_request": f"pull {pull}", "push": "main", "merge_group": "queue"}[event]
        shutil.rmtree(self.temp, ignore_errors=True)
        self.temp.mkdir(parents=True)
        self.context = {
            "github.event_name": event,
            "github.event.merge_group.base_sha": base_sha,
            "github.run_id": self.num_runs,
            "github.run_attempt": 1,
            "runner.temp": self.temp,
            "runner.arch": "X64",
            **{
                f"vars.PAGEDCHECK_{n}": variables.get(f"PAGEDCHECK_{n}", "") for n in ("URL", "REF")
            },
        }
        files = {name: self.temp / name for name in ("ENV", "PATH", "OUTPUT", "STEP_SUMMARY")}
        variables = {k: v for k, v in variables.items() if not k.startswith("PAGEDCHECK_")}
        variables |= {"RUNNER_TEMP": self.temp} | {f"GITHUB_{k}": v for k, v in files.items()}
        status, self.artifacts = 0, set()
        for step in self.job["steps"]:
            condition = step.get("if", "'always'").strip("${} ")
            if (status and "cancelled()" not in condition) or not self._value(condition):
                continue
            if "run" in step:
                path = ":".join([*_read(files["PATH"]).splitlines(), variables["PATH"]])
                own = _pairs(files["ENV"]) | self._expanded(step.get("env", {})) | {"PATH": path}
                ended = _bash(step["run"], checkout, variables | own)
                status, outputs = status or ended, _pairs(files["OUTPUT"])
            else:
                outputs = self._act(step["uses"].partition("@")[0], self._expanded(step["with"]))
            self.context |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs.items()}
        return Job(status, _read(files["STEP_SUMMARY"]), self.artifacts)

    def _value(self, expression):
        words = {"&&": "and", "||": "or", "!cancelled()": "True"}
        python = [
            words.get(word) or (repr(str(self.context[word])) if "." in word else word)
            for word in expression.split()
        ]
        return eval(" ".join(python), {})

    def _expanded(self, mapping):
        return {
            key: re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(self._value(found[1])), str(text))
            for key, text in mapping.items()
        }

    def _act(self, action, inputs):
        paths = tuple(map(Path, inputs.get("path", "").splitlines()))
        match action:
            case "actions/checkout":
                assert int(inputs["fetch-depth"]) >= 2
            case "actions/setup-python":
                return {"python-version": inputs["python-version"]}
            case "actions/cache/restore":
                hit = self._restore(paths, inputs["key"], inputs.get("restore-keys"))
                return {"cache-hit": str(hit).lower(), "cache-primary-key": inputs["key"]}
            case "actions/cache/save":
                entry = self.scope, paths, inputs["key"]
                assert entry not in self.caches, "A cache can't be overwritten."
                self.caches[entry] = saved = self.folder / f"cache-{len(self.caches)}"
                for index, path in enumerate(paths):
                    if path.exists():
                        shutil.copytree(path, saved / str(index))
            case "actions/upload-artifact":
                self.artifacts = {file.name for path in paths for file in path.glob("*")}
            case _:
                raise AssertionError(f"{action} is not modelled.")
        return {}

    def _restore(self, paths, key, prefix):
        """A run looks among its own caches first, and among main's only if none matches."""
        for scope in (self.scope, "main"):
            keys = [k for s, p, k in self.caches if (s, p) == (scope, paths)]
            if found := [k for k in keys if k == key or k.startswith(prefix or key)]:
                for saved in self.caches[scope, paths, found[-1]].glob("*"):
                    shutil.copytree(saved, paths[int(saved.name)], dirs_exist_ok=True)
                return found[-1] == key
        return False


def uploaded(text, variables):
    """What `buildkite-agent pipeline upload` makes of a string."""
    pattern = r"\$\$|\$\{(\w+)\}|\$(\w*)"
    return re.sub(pattern, lambda m: "$" if m[0] == "$$" else variables[m[1] or m[2]], text)


class Buildkite:
    def __init__(self, pipeline, folder):
        [self.step] = pipeline["steps"]
        self.folder = folder

    def run(self, checkout, variables, pull=1):
        build = {"BUILDKITE_PULL_REQUEST": str(pull), "BUILDKITE_PULL_REQUEST_BASE_BRANCH": "main"}
        subprocess.run(["git", "clean", "-ffxdq"], cwd=checkout, env=variables, check=True)
        volume = self.folder / uploaded(self.step["cache"]["name"], build)
        for path in self.step["cache"]["paths"]:
            (volume / path).mkdir(parents=True, exist_ok=True)
            (checkout / path).parent.mkdir(parents=True, exist_ok=True)
            (checkout / path).symlink_to(volume / path)
        annotation = self.folder / "annotation"
        annotation.unlink(missing_ok=True)
        variables = variables | build | {"ANNOTATION": annotation}
        status = _bash(uploaded(self.step["command"], build), checkout, variables)
        artifacts = {file.name for file in checkout.glob(self.step["artifact_paths"])}
        return Job(status, _read(annotation), artifacts)
