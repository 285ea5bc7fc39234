"""A VNN-COMP benchmark against its known verdicts: `python -m benchmarks.vnncomp [FOLDER]`.

The folder holds instances.csv, and expected.csv with the columns vnnlib and verdict. The total includes reading the
files, and leaves out only the imports. It runs on one thread.
"""

import sys
import time
from pathlib import Path

import pandas as pd
import torch

from saferl.verify.vnnlib import verify_vnnlib
from saferl.verify.vnnlib_settings import VnnlibSettings


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    wall, cpu = time.perf_counter(), time.process_time()
    table = verify_vnnlib(VnnlibSettings(str(folder)), device="cpu").tables["instances"]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    table = table.merge(pd.read_csv(folder / "expected.csv"), "left", "vnnlib", suffixes=("", "_expected"))
    print("| network | instances | as expected | boxes | seconds | slowest |")
    print("| --- " * 6 + "|")
    for name, rows in table.groupby("onnx"):
        right, seconds = (rows["verdict"] == rows["verdict_expected"]).sum(), rows["seconds"]
        print(f"| {name} | {len(rows)} | {right} | {rows['boxes'].sum()} | {seconds.sum():.2f} | {seconds.max():.2f} |")
    print(f"\nTotal: {wall:.2f} s, of which {cpu:.2f} s on the processor.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared" / "data" / "vnncomp")
