"""How every benchmark is timed and printed."""

import time
import warnings
from dataclasses import dataclass
from functools import partial


def _milliseconds(*times):
    return " | ".join(f"{1e3 * time:.3g}" if time < 1 else f"{1e3 * time:.0f}" for time in times)


@dataclass
class Row:
    """One line of a table. The ratio is the peer's time over ours, unless it is a cost."""

    work: str
    against: str
    ours: float
    peer: float
    is_cost: bool = False

    @property
    def header(self):
        last = "Times as long" if self.is_cost else "Times as fast"
        return f"| Work | Against | Ours, ms | Theirs, ms | {last} |"

    def __str__(self):
        ratio = self.ours / self.peer if self.is_cost else self.peer / self.ours
        times = _milliseconds(self.ours, self.peer)
        return f"| {self.work} | {self.against} | {times} | {ratio:.{2 if ratio < 10 else 1}f} |"


@dataclass
class Gain:
    """What a second worker gains, and what Amdahl's law makes of that."""

    work: str
    one: float
    two: float
    header = "| Work | One, ms | Two, ms | Gain | Serial share | Predicted for 16 |"

    def __str__(self):
        gain = self.one / self.two
        serial = min(max(2 / gain - 1, 0), 1)
        prediction = f"{serial:.0%} | {1 / (serial + (1 - serial) / 16):.1f}"
        return f"| {self.work} | {_milliseconds(self.one, self.two)} | {gain:.2f} | {prediction} |"


def best_time(function, budget=1.0):
    """Return the shortest run, in seconds, of as many as fit the budget."""
    times = []
    with warnings.catch_warnings(action="ignore"):
        # A short job runs at least twice, since its first run pays for imports and caches.
        while sum(times) < budget or (len(times) < 2 and sum(times) < 5):
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
    return min(times)


def two_workers(work, run):
    """Time ``run(n_jobs)`` with one worker and with two."""
    # In turns, so that a slow spell of a shared machine does not fall on one of the two alone.
    turns = [[best_time(partial(run, n_jobs)) for n_jobs in (1, 2)] for _ in range(2)]
    return Gain(work, *map(min, *turns))
