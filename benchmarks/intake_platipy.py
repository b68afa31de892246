"""One patient beside platipy: the small export, and the full-size one as DICOM and as NIfTI. Linux only.

    python3 -m venv .venv-peers && .venv-peers/bin/pip install platipy==0.7.2
    python benchmarks/intake_platipy.py ../shared/data/dicom/head-neck .venv-peers/bin/python

It takes under two minutes. intake.py says what each tool computes, and intake_full_size.py makes the simulated files.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from fedntcp_client.intake.images.cache import open_cache
from intake import PEERS, PREDICTORS, best, extract, on_cores, peer
from intake_full_size import load, simulated_ct, write_dicom, write_nifti


def extract_into_empty_cache(folder):
    with tempfile.TemporaryDirectory() as scratch, open_cache(Path(scratch)) as cache:
        return extract(folder, cache)


def compare(title, folder, tool, repeats):
    (measured,) = extract(folder).values()
    assert not measured.problems
    means = [value for own, value in zip(PREDICTORS, measured.values, strict=True) if own.name.endswith("Dmean")]
    theirs = peer(tool, 1, repeats, folder)
    print(f"{title}\n  {'platipy':32} {theirs['seconds']:6.3f} s ({theirs['cpu_s']:6.3f} s of CPU)")
    for name, work in (("fedntcp", extract), ("fedntcp, filling an empty cache", extract_into_empty_cache)):
        wall_s, cpu_s = (
            best(partial(work, folder), 3 * repeats, own) for own in (time.perf_counter, time.process_time)
        )
        ratios = f"{theirs['seconds'] / wall_s:.1f}x ({theirs['cpu_s'] / cpu_s:.1f}x)"
        print(f"  {name:32} {wall_s:6.3f} s ({cpu_s:6.3f} s of CPU)  {ratios}")
    print(f"  The mean doses differ by up to {np.abs(np.subtract(means, theirs['values'])).max():.2f} Gy.", flush=True)


def main(source, peers_python):
    PEERS[0] = peers_python
    with tempfile.TemporaryDirectory() as scratch:
        source, dicom, nifti = Path(source), Path(scratch, "full-dicom"), Path(scratch, "full-nifti")
        case = load(source)
        grid, hu = simulated_ct(case)
        write_dicom(source, dicom, case, grid, hu)
        write_nifti(nifti, case, grid, hu)
        print("One core, imports excluded, the best of several runs.")
        with on_cores(1):
            compare("The small export", source, "platipy", 5)
            compare("A whole CT and a 1 mm dose grid, as DICOM", dicom, "platipy", 1)
            compare("Everything on the CT's grid, as NIfTI", nifti, "platipy_on_nifti", 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
