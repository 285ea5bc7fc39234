"""Half of VNN-COMP 2022's `rl_benchmarks`, from `$SAFERL_DATA/vnncomp`, against the verdicts in its `expected.csv`.

Wall time on one thread, with the reading of the files and without the imports.
"""

import time
from collections.abc import Iterator

import pandas as pd
import torch

from benchmarks.table import Row, data_folder, show
from saferl.verify.vnnlib.settings import VnnlibSettings
from saferl.verify.vnnlib.vnnlib import verify_vnnlib


def rows() -> Iterator[Row]:
    folder = data_folder("vnncomp")
    torch.set_num_threads(1)
    began = time.perf_counter()
    table = verify_vnnlib(VnnlibSettings(str(folder)), device="cpu").tables["instances"]
    seconds = time.perf_counter() - began
    table = table.merge(pd.read_csv(folder / "expected.csv"), "left", "vnnlib", suffixes=("", "_expected"))
    right = (table["verdict"] == table["verdict_expected"]).sum()
    published = "published for all 296: VeriNet 36 s, alpha-beta-CROWN 90 s"
    yield Row(f"{len(table)} queries", f"{right} official verdicts in {seconds:.2f} s", published)


if __name__ == "__main__":
    show(rows())
