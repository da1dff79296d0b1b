"""Does the default search cry wolf? Runs it on 0.36.0 from an installed wheel, once for each seed.

    python benchmarks/seeds.py FOLDER SEED...

Each seed takes about seven minutes on two cores. Its reports and traces go into FOLDER, so the same
command goes on where a killed one stopped. A new FOLDER gets a new wheel.
"""

import json
import subprocess
import sys
from pathlib import Path

from installs import ENVIRONMENT, build_wheel, install


def main() -> None:
    folder, seeds = Path(sys.argv[1]).resolve(), sys.argv[2:]
    if not (command := folder / "venv/bin/pagedcheck").exists():
        install(build_wheel(folder), folder / "venv")
    quiet = 0
    for seed in seeds:
        if not (result := folder / f"{seed}.json").exists():
            line = f"check --vllm 0.36.0 --known shipped --seed {seed} --out {seed} --json".split()
            done = subprocess.run(
                [command, *line], cwd=folder, env=ENVIRONMENT, capture_output=True
            )
            if done.returncode not in (0, 1):
                sys.exit(f"Seed {seed} ends with status {done.returncode}: {done.stderr[-500:]!r}")
            result.write_bytes(done.stdout)
        report = json.loads(result.read_text())
        new = [each["trace"] for each in report["findings"] if each["status"] == "new"]
        print(seed, report["verdict"], *new, flush=True)
        quiet += report["verdict"] == "holds"
    print(f"{quiet} of {len(seeds)} seeds exit 0")


if __name__ == "__main__":
    main()
