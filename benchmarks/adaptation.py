"""Compare `module=adaptation` with no adaptation and with skada, across speeds and across bearings.

python -m benchmarks.adaptation TABLE.csv ... [--seeds N] [key=value ...]

The tables are as for `benchmarks.unseen_bearings`. Across speeds each bearing is a class, and each ordered pair of
speeds is a task. The target recordings are seen without labels and then scored, and the last epoch is kept.
"""

import argparse
import itertools
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import skada
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import bearing
from bearing.data.datamodule import BearingDataModule
from bearing.tasks.base import BearingModule
from benchmarks.unseen_bearings import assign_folds, read_tables

METHODS = ("adabn", "mmd", "dann")
SKADA_METHODS = {"skada CORAL": skada.CORALAdapter, "skada SA": lambda: skada.SubspaceAlignmentAdapter(16)}
SKADA_COMPONENT_COUNT = 64


def iterate_tasks(table: pd.DataFrame, machine: str) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Yield the name, the source rows and the target rows of each task on one machine."""
    rows = table[table["machine"] == machine]
    if machine == "paderborn":
        rows = assign_folds(rows)
        for fold, target in rows.groupby("fold"):
            yield f"fold {fold}", rows[rows["fold"] != fold], target
        return
    groups = rows.assign(label=rows["bearing_id"]).groupby("rpm")
    for (source_rpm, source), (target_rpm, target) in itertools.permutations(groups, 2):
        yield f"{source_rpm} to {target_rpm}", source, target


def fit_module(settings: list[str], epoch_count: int, seed: int) -> tuple[BearingDataModule, BearingModule, float]:
    """Train `robust`'s network, and return the data, the module and its test accuracy in per cent."""
    lightning.seed_everything(seed, verbose=False)
    data, module = bearing.build(*settings, f"seed={seed}")
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=epoch_count, devices=1, **quiet)
    trainer.fit(module, data)
    return data, module, 100 * trainer.test(module, data, verbose=False)[0]["test_accuracy"]


def score_skada(data: BearingDataModule, module: BearingModule) -> dict[str, float]:
    """Adapt the unadapted network's embeddings with skada, and score a logistic regression on them."""
    module.eval()
    with torch.no_grad():
        source, target = (
            [(module.forward_features(batch.images), batch.labels) for batch in loader]
            for loader in (data.train_dataloader(), data.test_dataloader())
        )
    features, labels = (torch.cat(column).numpy() for column in zip(*source, *target, strict=True))
    is_target = np.arange(len(labels)) >= sum(len(batch_labels) for _, batch_labels in source)
    features = PCA(SKADA_COMPONENT_COUNT, random_state=0).fit_transform(features)
    domains, accuracies = np.where(is_target, -1, 1), {}
    for name, create_adapter in SKADA_METHODS.items():
        pipeline = skada.make_da_pipeline(create_adapter(), LogisticRegression(max_iter=1000))
        pipeline.fit(features, np.where(is_target, -1, labels), sample_domain=domains)
        predictions = pipeline.predict(features[is_target], sample_domain=domains[is_target])
        accuracies[name] = 100 * float(np.mean(predictions == labels[is_target]))
    return accuracies


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each method's mean accuracy, the errors that it removes, and the tasks on which it is worse."""
    tasks = results.groupby(["machine", "task"]).mean().drop(columns="seed")
    accuracy = tasks.groupby("machine").mean()
    removed = 100 * accuracy.sub(accuracy["none"], axis=0).div(100 - accuracy["none"], axis=0)
    harmed = tasks.lt(tasks["none"] - 1e-6, axis=0).groupby("machine").sum()
    return pd.concat({"accuracy, %": accuracy, "errors removed, %": removed, "tasks harmed": harmed}).round(1)


def main() -> None:
    """Run every task, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arguments", nargs="+")
    parser.add_argument("--machines", nargs="+", default=["hit", "adi", "paderborn"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_intermixed_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    table = read_tables([word for word in options.arguments if "=" not in word])
    results = []
    with tempfile.TemporaryDirectory() as directory:
        manifest = Path(directory, "task.csv")
        settings = [f"data.manifest={manifest}", "image=fingerprint", "split=column", "split.column=split"]
        settings += ["split.validation=0", *(word for word in options.arguments if "=" in word)]
        for seed, machine in itertools.product(range(options.seeds), options.machines):
            for task, source, target in iterate_tasks(table, machine):
                parts = source.assign(split="train"), target.assign(split="test"), target.assign(label="")
                pd.concat(parts).to_csv(manifest, index=False)
                data, module, accuracy = fit_module(settings, options.epochs, seed)
                result = {"machine": machine, "task": task, "seed": seed, "none": accuracy}
                for method in METHODS:
                    adapted = [*settings, "module=adaptation", f"module.method={method}"]
                    result[method] = fit_module(adapted, options.epochs, seed)[2]
                results.append(result | score_skada(data, module))
                print(results[-1], flush=True)
    print(summarize_results(pd.DataFrame(results)).to_string())


if __name__ == "__main__":
    main()
