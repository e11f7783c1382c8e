"""Score the recipes for unseen bearings beside their baselines, with whole bearings and whole machines held out.

python -m benchmarks.unseen_bearings OUTPUT_DIRECTORY TABLE.csv ... [--weights FILE] [key=value ...]

Each table is a manifest with the columns `machine`, `bearing_id`, `label`, `rpm` and the fault orders. `key=value`
settings go to `bearing crossvalidate`. The same command resumes its studies.
"""

import argparse
import json
from pathlib import Path

import pandas as pd

from bearing import crossvalidate

CLASSES = ["normal", "inner", "outer"]


def read_tables(paths: list[str]) -> pd.DataFrame:
    """Concatenate manifests, with absolute file paths and every cell as text."""
    tables = []
    for path in map(Path, paths):
        table = pd.read_csv(path, dtype=str)
        tables.append(table.assign(file=[str((path.parent / name).resolve()) for name in table["file"]]))
    return pd.concat(tables, ignore_index=True)


def assign_folds(table: pd.DataFrame) -> pd.DataFrame:
    """Add the column `fold`, in which fold k holds the k-th bearing of each class in alphabetical order."""
    return table.assign(fold=table.groupby("label")["bearing_id"].rank(method="dense").astype(int))


def read_scores(study: Path) -> pd.DataFrame:
    """Read each trial's recipe, held-out group and seed, and its window accuracies in per cent."""
    rows = []
    for path in sorted(study.glob("trials/*.csv")):
        settings = json.loads(path.with_suffix(".json").read_text())["settings"]
        predictions = pd.read_csv(path)
        is_correct = 100.0 * (predictions["label"] == predictions["predicted"])
        recipe = settings["recipe"]
        rows.append(
            {
                "recipe": f"{settings['baseline']} beside {recipe}" if "baseline" in settings else recipe,
                "group": settings["split.test_groups"][0],
                "seed": settings["seed"],
                "accuracy": is_correct.mean(),
                "balanced_accuracy": is_correct.groupby(predictions["label"]).mean().mean(),
            }
        )
    return pd.DataFrame(rows)


def summarize_scores(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Tabulate `metric` for each recipe and group, with its mean and its standard deviation over seeds."""
    by_seed = scores.groupby(["recipe", "seed"])[metric].mean().groupby("recipe").agg(["mean", "std"])
    return by_seed.join(scores.pivot_table(metric, "recipe", "group")).round(1)


def main() -> None:
    """Run the two studies, and print their tables."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("arguments", nargs="+")
    parser.add_argument("--weights", default="imagenet", help="SqueezeNet's initial weights")
    parser.add_argument("--rig", default="paderborn", help="the machine whose bearings are held out")
    parser.add_argument("--studies", nargs="+", default=["bearings", "machines"], choices=["bearings", "machines"])
    options = parser.parse_intermixed_args()
    settings = {"seeds": "3"}
    settings |= dict(word.split("=", 1) for word in options.arguments if "=" in word)
    table = read_tables([word for word in options.arguments if "=" not in word])
    table = table[table["label"].isin(CLASSES)]
    studies = {
        "bearings": (assign_folds(table[table["machine"] == options.rig]), "fold", "accuracy"),
        "machines": (table, "machine", "balanced_accuracy"),
    }
    recipes = [
        f"recurrence_across_bearings model.weights={options.weights} name=recurrence",
        "spectra_across_bearings name=spectra",
        "robust",
    ]
    # WDCNN keeps its own windows, augmentation and epochs. In one study, every baseline would be repeated beside it.
    methods = {
        "images": [*(f"recipe={recipe}" for recipe in recipes), "baselines=[forest,rqa]"],
        "wdcnn": ["recipe=wdcnn split.train=0.8 split.validation=0 name=wdcnn", "baselines=[]"],
    }
    options.output_directory.mkdir(parents=True, exist_ok=True)
    for name in options.studies:
        rows, column, metric = studies[name]
        rows.to_csv(manifest := options.output_directory / f"{name}.csv", index=False)
        shared = [f"data.manifest={manifest}", f"column={column}", *(f"{key}={text}" for key, text in settings.items())]
        scores = []
        for method, arguments in methods.items():
            study = options.output_directory / f"{name}_{method}"
            if status := crossvalidate.main([*shared, *arguments, f"output_dir={study}"]):
                raise SystemExit(status)
            scores.append(read_scores(study))
        print(f"\n{metric} with {name} held out, in per cent")
        print(summarize_scores(pd.concat(scores), metric).to_string())


if __name__ == "__main__":
    main()
