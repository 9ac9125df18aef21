"""Two workers beside one, on large work and on small."""

from _separation import gamma_mixture
from _timing import Row, best_time

from skradar import PPSA, DenseSIFTCovariance, FusionDetector, LogEuclideanKNN, SPDGraphEmbeddingDR
from skradar.datasets import make_dwells, make_labelled_series


def workers():
    """Large work should gain 1.7 times, and small work lose under a tenth."""
    X, y = make_labelled_series(2000, 1000, random_state=0)
    matrices = DenseSIFTCovariance(n_jobs=2).transform(X)
    fusion = FusionDetector(pfa=0.05).fit(X[:200], y[:200])
    stack, tall = make_dwells(2000, random_state=0)[0], gamma_mixture(1_000_000, 30)
    jobs = {
        "`PPSA.fit`, {} x 30": (lambda n, jobs: PPSA(n_jobs=jobs).fit(tall[:n]), len(tall), 5000),
        "`PPSA`, {} dwells": (lambda n, jobs: PPSA(n_jobs=jobs).fit_transform(stack[:n]), 2000, 10),
        "`DenseSIFTCovariance`, {} rows": (
            lambda n, jobs: DenseSIFTCovariance(n_jobs=jobs).transform(X[:n]),
            1000,
            10,
        ),
        "`SPDGraphEmbeddingDR.fit`, {} matrices": (
            lambda n, jobs: SPDGraphEmbeddingDR(n_jobs=jobs).fit(matrices[:n], y[:n]),
            3000,
            20,
        ),
        "`LogEuclideanKNN`, {} matrices": (
            lambda n, jobs: (
                LogEuclideanKNN(n_jobs=jobs).fit(matrices[:n], y[:n]).predict(matrices[:n])
            ),
            1000,
            20,
        ),
        "`FusionDetector`, {} rows": (
            lambda n, jobs: fusion.set_params(n_jobs=jobs).predict(X[:n]),
            500,
            10,
        ),
    }
    for work, (run, large, small) in jobs.items():
        for n, target in [(large, 1.7), (small, 0.9)]:
            one, two = (best_time(lambda run=run, n=n, k=k: run(n, k), 2) for k in (1, 2))
            yield Row(work.format(n) + ", `n_jobs=2`", "`n_jobs=1`", two, one, target)
