"""The plan of a cross-validation: every recipe and its baselines, on every fold, with every seed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bearing.config.models import NeighbourConfig
from bearing.config.overrides import format_arguments, is_override, parse_overrides
from bearing.config.schema import Config
from bearing.experiments.plan import BASELINE, FOREST, FOREST_BASELINES, Settings, TrialPlan, remove_method_components
from bearing.utils.errors import InputError

RECIPE = "recipe"
GROUPS_KEY_BY_MODE = {"hold_out": "split.test_groups", "train_on": "split.train_groups"}
_SHARED_ONLY_KEYS = {"seed", "output_dir", "cache_dir"}


@dataclass(frozen=True)
class Recipe:
    """A named list of ``key=value`` arguments, which override the settings that all recipes share."""

    name: str
    arguments: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        """Parse an experiment's name or file, overrides, or both. ``name=`` sets the label in the tables.

        >>> Recipe.parse("robust augment.speed=0 name=No speed changes")
        Recipe(name='No speed changes', arguments=('experiment=robust', 'augment.speed=0'))
        """
        arguments = re.split(r"\s+(?=\+{0,2}[A-Za-z_][\w.]*=)", text.strip()) if text.strip() else []
        default_name = " ".join(argument.removeprefix("experiment=") for argument in arguments) or "unchanged"
        if arguments and not is_override(arguments[0]):
            arguments[0] = f"experiment={arguments[0]}"
        overrides = parse_overrides(arguments)
        if shared_keys := overrides.keys() & _SHARED_ONLY_KEYS:
            raise InputError(f"All recipes have the same {min(shared_keys)}. Give it outside of recipe=.")
        return cls(overrides.pop("name", "") or default_name, tuple(format_arguments(overrides)))


class ComparisonPlan(TrialPlan):
    """A paired comparison of recipes. It has no trials until `create_cases` is called.

    Parameters
    ----------
    shared_arguments : list of str
        ``key=value`` arguments for every recipe.
    recipes : sequence of Recipe
        If empty, `shared_arguments` define the only recipe.

    Attributes
    ----------
    rows : dict
        The settings of each row of the results table, by its label.
    folds : list of dict
        The settings of each fold with each seed.
    """

    def __init__(self, shared_arguments: list[str], recipes: Sequence[Recipe]) -> None:
        super().__init__("crossvalidation", shared_arguments, [])
        self.recipes = {recipe.name: recipe for recipe in recipes}
        if len(self.recipes) < len(recipes):
            raise InputError("Two recipes have the same name. Remove one, or add name=TEXT to it.")
        self.rows: dict[str, Settings] = {name: {RECIPE: name} for name in self.recipes}
        self.folds: list[Settings] = []

    def compose_recipe_configs(self) -> list[Config]:
        """Return each recipe's config, before a fold overrides its split."""
        return [self.compose_config({RECIPE: name}) for name in self.recipes] or [self.compose_config({})]

    def create_cases(self, folds: list[Settings], baselines: Sequence[str]) -> None:
        """Add the rows of the `baselines`, and create one case for each row and fold."""
        if not self.rows:
            config = self.compose_config(folds[0])
            self.rows = {f"{config.model.name} on {config.image.name}": {}}
        recipe_rows = dict(self.rows)
        for baseline in sorted(set(baselines), key=lambda name: (name in FOREST_BASELINES, name)):
            recipe_by_signature: dict[str, str] = {}
            for name, row in recipe_rows.items():
                config = self.compose_config(row | folds[0])
                inherited = remove_method_components(config)
                if config.model.name != baseline or config != inherited:  # Otherwise the recipe is the baseline.
                    recipe_by_signature.setdefault(_get_baseline_signature(inherited, baseline), name)
            is_unambiguous = len(recipe_by_signature) == 1 and baseline not in recipe_rows
            for name in recipe_by_signature.values():
                label = baseline if is_unambiguous else f"{baseline} beside {name}"
                self.rows[label] = recipe_rows[name] | {BASELINE: baseline}
        self.folds = folds
        self.cases = [row | fold for row in self.rows.values() for fold in folds]

    def get_identity(self) -> Any:
        # The forest cases come last and are derived from the others, so they can be added to an existing study.
        # Without `forest`, the `rqa` cases take its trial numbers, so they must belong to a different study.
        has_forest = any(case.get(BASELINE) == FOREST for case in self.cases)
        return [case for case in self.cases if not (has_forest and case.get(BASELINE) in FOREST_BASELINES)]

    def compose_other_configs(self) -> dict[str, Config]:
        return {
            f"recipe {name}": self.compose_config({RECIPE: name} | self.folds[0]) for name in list(self.recipes)[1:]
        }

    def get_excluded_checkpoints(self) -> list[str]:
        # A fine-tuned recipe is not tested on its checkpoint's training data, and paired rows need the same test data.
        return sorted({path for config in self.compose_recipe_configs() if (path := config.weights_path)})

    def should_save_predictions(self, config: Config) -> bool:
        return True

    def get_arguments(self, settings: Settings) -> list[str]:
        recipe_arguments = self.recipes[settings[RECIPE]].arguments if RECIPE in settings else ()
        fold_arguments = format_arguments({key: value for key, value in settings.items() if key != RECIPE})
        return [*self.shared_arguments, *recipe_arguments, *fold_arguments]

    def compose_config(self, settings: Settings) -> Config:
        with add_recipe_context(settings):
            config = super().compose_config(settings)
            if not config.test.enabled:
                raise InputError("Cross-validation reports test scores, so test.enabled=false cannot be given.")
            if config.trainer.options.get("fast_dev_run"):
                raise InputError("trainer.fast_dev_run would truncate the test split. Use trainer.max_steps=1 instead.")
        return config


@contextmanager
def add_recipe_context(settings: Settings) -> Iterator[None]:
    """Prefix an `InputError` with the name of the recipe in `settings`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the recipe {settings[RECIPE]!r}: {error}") if RECIPE in settings else error from None


def _get_baseline_signature(config: Config, baseline: str) -> str:
    """Serialize the settings that a baseline inherits. Recipes with equal signatures share one baseline row."""
    augment = config.augment if config.augment.is_active and not isinstance(config.model, NeighbourConfig) else None
    training = () if baseline in FOREST_BASELINES else (config.loader, config.trainer)
    return repr([config.data, config.window, config.split, config.test, augment, *training])
