"""`python -m tests.benchmarks`: ratios from one run, through the real command line."""

import argparse
import os
import tempfile
from pathlib import Path

from tests.benchmarks import drain
from tests.benchmarks.frame import HEADER, Bench, durable_postgres

BENCHMARKS = [drain.beside_the_floor]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="0.1 is a tenth of the rows")
    parser.add_argument("--repeats", type=int, default=3, help="trials behind each median")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, durable_postgres() as postgres:
        # An installed program starts from cached bytecode. The first trial writes it.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{folder}/bytecode")
        bench = Bench(Path(folder), postgres, options.scale, options.repeats)
        print(HEADER)
        for benchmark in BENCHMARKS:
            for comparison in benchmark(bench):
                print(comparison, flush=True)


if __name__ == "__main__":
    main()
