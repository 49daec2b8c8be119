"""Groups that time Mahalo as a Python library. Data is in memory, in the form each contender likes best."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, cycle, islice

import numpy as np
import psutil
from scipy.linalg import blas, lapack

from benchmarks import peers
from benchmarks.streams import hosts, names, stream
from benchmarks.timing import Contender, Effort, Row, amount, race, versus
from mahalo import Detector
from mahalo.arrays import Floats

BATCH = 8192
PEER_RECORDS = 4096  # The peers are slow, so they loop over this many.
JOINING_STEPS = 256
RIVER_KEYS = 50  # A model takes 1.3 MB and a window to warm up. Fewer keys only help River, through the cache.


def classic(effort: Effort) -> Iterator[Row]:
    for width in (8, 32) if effort.smoke else (8, 32, 128, 512):
        X = _data(effort, width, memory=0)
        loop = _one_by_one([peers.numpy_loop(width)], X[:PEER_RECORDS])
        ours, limit, looped = race(effort, _batches(X, preset="classic"), _bare_blas(X), loop)
        yield versus(f"{width} features", ours, "bare BLAS", limit, 0.5)
        yield versus(f"{width} features", ours, "NumPy loop", looped, 20 if width == 32 else None)


def defaults(effort: Effort) -> Iterator[Row]:
    cases = [(8, 0.9, 30), (32, 0.9, 30), (128, 0.9, 15), (512, 0, 15)]
    for width, memory, target in cases[: effort.size(4, 2)]:
        X = _data(effort, width, memory)
        trees = _one_by_one([peers.half_space_trees()], _dicts(X))
        forest = _one_by_one([peers.random_cut_forest(width)], X[:PEER_RECORDS].tolist())
        ours, *others = race(effort, _batches(X), trees, forest)
        work = f"{width} features, {'autocorrelated' if memory else 'independent'}"
        for peer, rate in zip(("River", "Random Cut Forest"), others, strict=True):
            yield versus(work, ours, peer, rate, target if rate == max(others) else None)


def fleet(effort: Effort) -> Iterator[Row]:
    size = effort.size(5000, 10)
    X = _data(effort, 32)
    next(_interleaved(X, 1))  # Load the compiled code before memory is measured.
    ours = _interleaved(X, size)
    before = psutil.Process().memory_info().rss
    next(ours)
    kilobytes = (psutil.Process().memory_info().rss - before) / size / 1024
    trees = _one_by_one([peers.half_space_trees() for _ in range(effort.size(RIVER_KEYS, 2))], _dicts(X))
    rate, other = race(effort, ours, trees, seconds=1)
    yield versus(f"{size:,} keys of 32 features", rate, "River", other, 10)
    yield amount("resident memory a key", kilobytes, "KB", 128)


def river(effort: Effort) -> Iterator[Row]:
    from mahalo.river import MahalanobisDetector

    records = _dicts(stream(effort.size(32768, 1024), 32), limit=32768)
    ours = _one_by_one([peers.score_then_learn(MahalanobisDetector())], records, warm=effort.size(5000, 300))
    rate, other = race(effort, ours, _one_by_one([peers.half_space_trees()], records), seconds=1)
    yield versus("32 features", rate, "River", other, 3)


def cliffs(effort: Effort) -> Iterator[Row]:
    X = _data(effort, 32)
    rng = np.random.default_rng(0)
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    stormy = X + (rng.random((len(X), 1)) < 0.9) * rng.standard_cauchy(X.shape) * 10 * X.std(axis=0)
    cases = {
        "window of 5,000": _batches(X, window=5000),
        "classic, window of 5,000": _batches(X, preset="classic", window=5000),
        "10% of values missing": _batches(holed),
        "alarm storm: 90% of records wild": _batches(stormy, history=X),
    }
    plain, *rates = race(effort, _batches(X), *cases.values())
    for work, rate in zip(cases, rates, strict=True):
        yield versus(f"32 features, {work}", rate, "defaults, clean", plain)
    width = effort.size(2048, 40)
    wide = stream(effort.size(2 * BATCH, 1024), width, memory=0)
    rate, limit = race(effort, _batches(wide), _bare_blas(wide))
    yield versus(f"{width:,} features, independent", rate, "bare BLAS", limit)


def keys(effort: Effort) -> Iterator[Row]:
    X = _data(effort, 8, memory=0)
    many = effort.size(50_000, 20)
    few = effort.size(500, 2)
    rate, other = race(effort, _interleaved(X, many, age=250), _interleaved(X, few, age=250))
    yield versus(f"{many:,} keys of 8 independent features", rate, f"{few:,} keys", other)


def _data(effort: Effort, width: int, memory: float = 0.9) -> Floats:
    return stream(effort.size(16 * BATCH if width <= 128 else 4 * BATCH, 1024), width, memory)


def _dicts(X: Floats, limit: int = PEER_RECORDS) -> list[dict[str, float]]:
    fields = names(X.shape[1])
    return [dict(zip(fields, row, strict=True)) for row in X[:limit].tolist()]


def _batches(X: Floats, history: Floats | None = None, **settings) -> Contender:
    detector = Detector(**settings)
    warm = detector.process(X if history is None else history)
    assert warm.status[-1] == "ok", "the key is still warming, so scoring would not be timed"
    yield 0
    for start in cycle(range(0, len(X), BATCH)):
        yield len(detector.process(X[start : start + BATCH]))


def _interleaved(X: Floats, size: int, age: int = 500) -> Contender:
    """One record of each key a step. Keys join gradually, which spreads their refreshes as in a real fleet."""
    detector = Detector()
    labels = hosts(size)
    looped = np.concatenate([X, X[:size]])
    for step in count():
        joined = min(size, 1 + size * step // JOINING_STEPS)
        start = step % len(X)
        result = detector.process(looped[start : start + joined], keys=labels[:joined])
        if step == JOINING_STEPS + age:
            assert (result.status == "ok").mean() > 0.9, "keys are still warming, so scoring would not be timed"
        if step >= JOINING_STEPS + age:
            yield len(result)


def _one_by_one(models: list[Callable], records: Sequence, warm: int = peers.WARMUP_RECORDS) -> Contender:
    """The models take turns, as the keys of a fleet do."""
    turns = zip(cycle(models), cycle(records))
    size = warm * len(models)
    while True:
        for model, record in islice(turns, size):
            model(record)
        yield size
        size = 100


def _bare_blas(X: Floats) -> Contender:
    """The least that scoring and learning can cost: per block, a `trmm`, a `syrk`, and a factor with its inverse."""
    width = X.shape[1]
    mean = X.mean(axis=0)
    block = max(256, 4 * width)
    scatter = np.eye(width, order="F")
    whitening = np.eye(width, order="F")
    for start in cycle(range(0, len(X), block)):
        centred = (X[start : start + block] - mean).T
        scatter = blas.dsyrk(1.0, centred, 0.99, scatter, lower=True, overwrite_c=True)
        white = blas.dtrmm(1.0, whitening, centred, lower=True, overwrite_b=True)
        squared = np.einsum("ij,ij->j", white, white)
        whitening = lapack.dtrtri(lapack.dpotrf(scatter, lower=True)[0], lower=True, overwrite_c=True)[0]
        yield len(squared)
