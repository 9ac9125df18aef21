"""Time skradar beside its peers, on one thread, and print the table of docs/performance.md.

Install the peers with ``pip install ".[benchmark]"``, and run nothing else meanwhile.
"""

import argparse

import _cfar
import _separation
import _spd
import _workers
from _timing import HEADER
from threadpoolctl import threadpool_limits

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in [
        _separation.ppsa,
        _separation.chain,
        _spd.features,
        _spd.neighbours,
        _spd.reduction_step,
        _spd.experiment,
        _spd.search,
        _cfar.profiles,
        _cfar.maps,
        _workers.workers,
    ]
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    names = parser.parse_args().only
    print(HEADER)
    with threadpool_limits(1):
        for name in names:
            for row in BENCHMARKS[name]():
                print(row, flush=True)
