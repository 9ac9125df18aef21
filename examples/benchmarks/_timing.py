"""How every benchmark is timed and printed."""

import time
import warnings
from dataclasses import dataclass


@dataclass
class Row:
    """One line of the table. The ratio is the peer's time over ours, unless it is a cost."""

    work: str
    against: str
    ours: float
    peer: float
    target: float | None = None
    is_cost: bool = False

    def __str__(self):
        ratio = self.ours / self.peer if self.is_cost else self.peer / self.ours
        target = ""
        if self.target is not None:
            met = ratio <= self.target if self.is_cost else ratio >= self.target
            target = f"{'at most ' * self.is_cost}{self.target:g}{'' if met else ', **missed**'}"
        times = [
            f"{1e3 * seconds:.3g}" if seconds < 1 else f"{1e3 * seconds:.0f}"
            for seconds in (self.ours, self.peer)
        ]
        return f"| {self.work} | {self.against} | {' | '.join(times)} | {ratio:.2f} | {target} |"


HEADER = "| Work | Against | Ours, ms | Theirs, ms | Ratio | Target |\n" + "|---" * 6 + "|"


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
