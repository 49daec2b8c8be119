"""Name the faults of the Tennessee Eastman process from an independent earlier run of each.

FOLDER holds tep-history.parquet (features and `fault`) and tep/fault-NN.parquet (features, `label` and `warmup`).
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sklearn.neighbors import KNeighborsClassifier

from mahalo.config import Config
from mahalo.incidents.similar import Example, Label, LabelIndex, Library
from mahalo.metric import Metric
from mahalo.offline.label.spans import spans
from mahalo.pipeline import Pipeline
from mahalo.records.frames import from_table

FIRST_ROWS = 100


def rows(history: pl.DataFrame, healthy: pl.DataFrame, runs: dict[str, pl.DataFrame]) -> None:
    X = history.drop("fault")
    faults = history["fault"].to_numpy()
    metrics = {
        "raw Euclidean": Metric(np.zeros(X.width), np.eye(X.width), tuple(X.columns)),
        "standardised by healthy rows": Metric.fit(healthy, "diagonal"),
        "whitened by healthy rows": Metric.fit(healthy),
        **{method: Metric.learn(X, faults, method) for method in ("nca", "triplet", "contrastive", "diagonal")},
        "nca, rank 32": Metric.learn(X, faults, rank=32),
    }
    print(f"{'5 nearest neighbours':30} all  {'   '.join(name[-2:] for name in runs)}")
    judge(metrics, X, faults, runs)


def judge(metrics: dict[str, Metric], X: pl.DataFrame, faults: np.ndarray, runs: dict[str, pl.DataFrame]) -> None:
    for name, metric in metrics.items():
        voter = KNeighborsClassifier(5).fit(metric.transform(X), faults)
        named = {fault: voter.predict(metric.transform(run.filter(pl.col("label") > 0))) for fault, run in runs.items()}
        shares = [np.mean(answers == fault) for fault, answers in named.items()]
        print(f"{name:29}{np.mean(shares):.3f}", *(f"{share:.2f}" for share in shares), metric.report or "")


def with_context(history: pl.DataFrame, runs: dict[str, pl.DataFrame]) -> None:
    """The same, with each row described by the mean and spread of the ten rows up to it."""
    features = pl.col(history.drop("fault").columns)
    mean = features.rolling_mean(10, min_samples=1)
    spread = features.rolling_std(10, min_samples=1, ddof=0)
    context = [mean, spread.name.suffix(" spread")]
    X = history.select(part.over("fault") for part in context)
    faults = history["fault"].to_numpy()
    late = {fault: run.with_columns(context) for fault, run in runs.items()}
    judge({"nca, on ten rows' context": Metric.learn(X, faults)}, X, faults, late)


def incidents(history: Path, healthy: pl.DataFrame, runs: dict[str, pl.DataFrame]) -> None:
    config = Config()
    with TemporaryDirectory() as folder:
        baseline = Path(folder, "healthy.parquet")
        healthy.write_parquet(baseline)
        examples = [Example(span.case(), Label(text=span.text)) for span in spans(config, history, "fault", baseline)]
    print(f"\nWhat the alert says after a fault's first {FIRST_ROWS} rows, and what it says if that label is unknown")
    answers = {}
    for fault, run in runs.items():
        onset = run["label"].arg_max()
        batch = from_table(run.head(onset + FIRST_ROWS).select(healthy.columns), config.input)
        said = []
        for known in (examples, [example for example in examples if example.label.text != fault]):
            outcome = Pipeline(config, fault, library=Library(index=LabelIndex(known))).process(batch)
            during = [incident for incident in outcome.incidents if incident.last_offset >= onset]
            if not during:
                said.append("no incident")
            elif not during[-1].similar:
                said.append("nothing")
            else:
                said.append(during[-1].similar[0].label)
        answers[fault] = said[0]
        print(f"{fault}  {said[0]:22}{said[1]}")
    plain = sum(said == fault for fault, said in answers.items())
    mirrored = sum(said == f"{fault} (reversed)" for fault, said in answers.items())
    print(f"named rightly: {plain + mirrored} of {len(runs)}, {mirrored} of them as reversed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    path = folder / "tep-history.parquet"
    history = pl.read_parquet(path)
    runs = {name: pl.read_parquet(folder / "tep" / f"{name}.parquet") for name in history["fault"].unique().sort()}
    healthy = (
        pl.read_parquet(folder / "tep" / "fault-00.parquet").filter("warmup").select(history.drop("fault").columns)
    )
    rows(history, healthy, runs)
    with_context(history, runs)
    incidents(path, healthy, runs)


if __name__ == "__main__":
    main()
