"""Runs `check --serve` on five deployments, and again with the workaround of each defect it names.

python benchmarks/deployments.py [NAME...] [--workarounds]

The models have the shapes of Llama 3.1 8B, Gemma 3 4B and Qwen3-Next 80B.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_COMMON = {"torch_dtype": "bfloat16", "max_position_embeddings": 131072}
MODELS = {
    "llama": {
        "architectures": ["LlamaForCausalLM"],
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
    },
    "gemma3_text": {
        "architectures": ["Gemma3ForCausalLM"],
        "hidden_size": 2560,
        "num_hidden_layers": 34,
        "sliding_window": 1024,
    },
    "qwen3_next": {"architectures": ["Qwen3NextForCausalLM"], "num_nextn_predict_layers": 1},
}
"""What is left out has the default of its `model_type`."""
_NIXL = "--kv-transfer-config.kv_connector NixlConnector --kv-transfer-config.kv_role"
_MTP = "--speculative-config.method mtp --speculative-config.num_speculative_tokens 2"
DEPLOYMENTS = {
    "dense": ("llama", "--scheduling-policy priority --long-prefill-token-threshold 2048"),
    "windowed": ("gemma3_text", ""),
    "hybrid": ("qwen3_next", f"--tensor-parallel-size 4 {_MTP}"),
    "offloading": ("llama", "--kv-offloading-size 64"),
    "pair": ("gemma3_text", f"{_NIXL} kv_producer", f"{_NIXL} kv_consumer"),
}


def lines_of(name: str, folder: Path) -> list[str]:
    model, *nodes = DEPLOYMENTS[name]
    (folder / "config.json").write_text(json.dumps({"model_type": model} | _COMMON | MODELS[model]))
    return [f"{shlex.quote(str(folder))} {flags}" for flags in nodes]


def with_workaround(line: str, workaround: str) -> str:
    if not workaround.startswith("without "):
        return f"{line} {workaround}"
    words, flag = shlex.split(line), workaround.removeprefix("without ")
    starts = {n for n, word in enumerate(words) if word.startswith(flag)}
    return shlex.join(word for n, word in enumerate(words) if starts.isdisjoint((n, n - 1)))


def check(title: str, lines: list[str]) -> dict[str, list[str]]:
    """The workarounds of each defect that it names."""
    command = [Path(sys.executable).with_name("pagedcheck"), "check", "--vllm", "0.36.0", "--json"]
    start = time.monotonic()
    done = subprocess.run([*command, *(f"--serve={line}" for line in lines)], capture_output=True)
    answer = json.loads(done.stdout)
    named = {each["name"]: each["avoid"] for each in answer.get("defects", ())}
    new = [each["trace"] for each in answer["findings"] if each["status"] == "new"]
    cells = title, done.returncode, f"{time.monotonic() - start:.0f} s", *named, *new
    print(*cells, answer["problem"] or "", sep=" | ", flush=True)
    if answer["verdict"] == "could-not-check":
        raise SystemExit("That was no answer.")
    return named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(DEPLOYMENTS))
    parser.add_argument("--workarounds", action="store_true")
    options = parser.parse_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            lines = lines_of(name, Path(folder))
            for defect, ways in check(name, lines).items():
                for way in ways[: options.workarounds]:
                    # Without their connector, the two nodes of a pair are the same.
                    changed = dict.fromkeys(with_workaround(line, way) for line in lines)
                    still = check(f"  {way}", list(changed))
                    print(f"  {defect}: {'STILL THERE' if defect in still else 'gone'}")


if __name__ == "__main__":
    main()
