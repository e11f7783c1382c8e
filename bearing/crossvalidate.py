"""Repeat one recipe or several over the values of a column and over seeds, beside a baseline.

  bearing crossvalidate data.manifest=table.csv column=bearing_id
  bearing crossvalidate data=cwru_loaded_10 column=load_hp mode=train_on
  bearing crossvalidate data=cwru_drive_end_10 seeds=3 recipe=robust recipe="robust augment.speed=0"

Each recipe= holds an experiment, settings or both, and may hold name=TEXT for the tables. All recipes get the same
folds and seeds, and are compared with the first. Other keys go to every run, as for bearing train. The same
command resumes.
"""

import sys
from collections.abc import Sequence

from bearing.config.commands import CrossValidateOptions
from bearing.config.help import format_help
from bearing.config.overrides import format_arguments, parse_overrides, pop_options
from bearing.experiments.recipes import ComparisonPlan, Recipe
from bearing.utils.cli import format_command, run_command


def _run_cross_validation(arguments: list[str]) -> None:
    recipes = [
        Recipe.parse(argument.removeprefix("recipe=")) for argument in arguments if argument.startswith("recipe=")
    ]
    overrides = parse_overrides(argument for argument in arguments if not argument.startswith("recipe="))
    options = pop_options(CrossValidateOptions, overrides)
    # Composing the configs here reports a misspelt key before torch is imported.
    ComparisonPlan(format_arguments(overrides), recipes).compose_recipe_configs()

    from bearing.experiments.crossvalidation import cross_validate

    cross_validate(format_arguments(overrides), options, recipes, command=format_command("crossvalidate", arguments))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``bearing crossvalidate``, and return its exit status."""
    return run_command(_run_cross_validation, f"{__doc__}\n{format_help(CrossValidateOptions)}", arguments)


if __name__ == "__main__":
    sys.exit(main())
