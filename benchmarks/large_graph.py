"""Start-up time, then `generate` and DICE on a cSBM graph of a million nodes, as whole commands."""

import statistics
import tempfile

from benchmarks.measure import run_command


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print(f"--help    {statistics.median(run_command('--help', cwd=folder)[0] for _ in range(9)):6.2f} s")
        for arguments in (
            "generate --nodes 1000000 --degree 10 --features 32 --out clean.npz",
            "attack clean.npz --method dice --ratio 0.8",
        ):
            elapsed, peak, _ = run_command(*arguments.split(), cwd=folder)
            print(f"{arguments.split()[0]:9} {elapsed:6.2f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
