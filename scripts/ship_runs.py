"""Copy new records, and the weights that ship, into the package. For maintainers.

    cdfsl experiments --out runs [--again] [PATTERN ...]
    python scripts/ship_runs.py runs

Afterwards run `make notebooks figures`.
"""

import shutil
import sys
from pathlib import Path

from cdfsl_core.experiments.records import SHIPPED_RECORDS, read_record
from cdfsl_core.runs import load_run
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import SHIPPED_RUNS, WEIGHTS_FILENAME


def main(output_directory: Path) -> None:
    """Copies the records in `output_directory`, and the matching weights of each shipped run."""
    shutil.copytree(output_directory / "records", SHIPPED_RECORDS, dirs_exist_ok=True)
    for run_directory in SHIPPED_RUNS.iterdir():
        name = run_directory.name
        if not (output_directory / "records" / f"{name}.json").exists():
            continue
        record = read_record(name)
        for weights_path in output_directory.glob(f"runs/{name}-*/{WEIGHTS_FILENAME}"):
            config = RunConfig.read(weights_path.parent)
            if config.identity == record["identity"] and config.code == record["code"]:
                load_run(weights_path.parent).save(run_directory, half=True)
                print(f"shipped the weights of {name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
