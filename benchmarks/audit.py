"""The whole `audit` command on Cora."""

import json
import tempfile

from benchmarks.measure import run_command


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for model in ("gcn", "evennet"):
            run_command("train", "cora", "--model", model, "--out", "model.safetensors", cwd=folder)
            elapsed, _, output = run_command(
                "audit", "model.safetensors", "--graph", "cora", cwd=folder
            )
            record = json.loads(output.splitlines()[-1])
            print(
                f"{model:8} {elapsed:4.0f} s, RAUC {record['rauc']:.3f}, {len(record['warnings'])} warnings"
            )


if __name__ == "__main__":
    main()
