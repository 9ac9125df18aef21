"""Time skradar beside its peers and on two workers, for docs/results/performance.md.

Install the peers with ``pip install ".[benchmark]"``, and run nothing else meanwhile.
"""

import argparse

import _adaptive
import _cfar
import _listing
import _separation
import _series
import _spd
import _workers
from threadpoolctl import threadpool_limits

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in [
        _separation.ppsa,
        _separation.chain,
        _cfar.profiles,
        _cfar.maps,
        _adaptive.adpca,
        _adaptive.anmf,
        _adaptive.mahalanobis,
        _spd.matrix_cfar,
        _spd.features,
        _spd.neighbours,
        _spd.reduction_step,
        _spd.experiment,
        _series.fusion,
        _listing.recording,
        _spd.search,
        _cfar.adaptive,
        _workers.workers,
        _workers.cold_start,
    ]
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    header = None
    with threadpool_limits(1):
        for name in parser.parse_args().only:
            for row in BENCHMARKS[name]():
                if row.header != header:
                    header = row.header
                    print(f"\n{header}\n{'|---' * (header.count('|') - 1)}|")
                print(row, flush=True)
