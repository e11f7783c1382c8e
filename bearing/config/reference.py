"""List all settings: for `bearing train --help`, and for `docs/settings.md` (`python -m bearing.config.reference`)."""

from collections.abc import Iterable

from bearing.config import commands
from bearing.config import commands as diagnosis
from bearing.config import commands as monitoring
from bearing.config.compose import compose_tree, get_section_types, load_preset
from bearing.config.help import describe_fields, format_help, format_two_columns
from bearing.config.models import MODELS
from bearing.config.presets import GROUPS, list_presets
from bearing.config.reading import InspectOptions
from bearing.config.schema import COMPONENT_SECTIONS, SECTIONS, RunConfig
from bearing.config.transforms import IMAGES

_INTRODUCTION = """\
# Settings

Every command takes `key=value`. Lists look like `[1,2]`, and `null` is no value. Defaults give way to
presets, presets to the experiment, and the experiment to the command line; a run's `config.yaml` shows the
outcome.

Training configs are composed with OmegaConf. `${model.name}` and `${oc.env:NAME}` work in overrides and in YAML
files, `\\${` is a literal `${`, and `+key=value` means `key=value`. `bearing train --cfg` prints the resolved config,
and `--help` lists the values under the presets that you choose.

`python -m bearing.config.reference > docs/settings.md` writes this page from the config classes.
"""


def format_training_help(arguments: Iterable[str] = ()) -> str:
    """List the settings of `bearing train`, with the values that the presets chosen by `arguments` give them."""
    tree = compose_tree(arguments)
    blocks = [
        format_two_columns((f"{group}=NAME", ", ".join(list_presets(group))) for group in ("experiment", *GROUPS)),
        format_help(RunConfig, "", tree),
    ]
    for section, schema in get_section_types(tree).items():
        heading = f"With {section}={tree[section]['name']}:\n" if section in ("image", "model") else ""
        blocks.append(heading + format_help(schema, f"{section}.", tree[section]))
    model = tree["model"]
    if load_preset("model", model["name"])["model"].get("weights") == "imagenet" and not model["weights"]:
        blocks.append("These settings start from random weights. Real data gets model.weights=imagenet by default.")
    return "\n\n".join(blocks)


def format_reference() -> str:
    """Format the settings of all commands as the Markdown page `docs/settings.md`."""
    blocks = [_INTRODUCTION, "## Choices\n\n| key | presets |\n| --- | --- |"]
    blocks += [
        f"| `{group}` | {', '.join(f'`{name}`' for name in list_presets(group))} |" for group in ("experiment", *GROUPS)
    ]
    tables = {"train": list(describe_fields(RunConfig))}
    tables |= {
        name: list(describe_fields(schema, f"{name}.")) for name, schema in (SECTIONS | COMPONENT_SECTIONS).items()
    }
    for group, schemas in (("image", IMAGES), ("model", MODELS)):
        for name, schema in schemas.items():
            tables[f"{group}={name}"] = list(describe_fields(schema, f"{group}.", load_preset(group, name)[group]))
    tables |= {
        "evaluate": list(describe_fields(commands.EvaluateOptions)),
        "diagnose": [*describe_fields(diagnosis.DiagnoseOptions), *describe_fields(diagnosis.OrderOptions, "orders.")],
        "monitor": list(describe_fields(monitoring.MonitorOptions)),
        "inspect": list(describe_fields(InspectOptions)),
        "export": list(describe_fields(commands.ExportOptions)),
        "sweep": list(describe_fields(commands.SweepOptions)),
        "crossvalidate": list(describe_fields(commands.CrossValidateOptions)),
        "reproduce": list(describe_fields(commands.ReproduceOptions)),
    }
    for title, rows in tables.items():
        if rows:
            blocks.append(f"\n## `{title}`\n\n| setting | default | meaning |\n| --- | --- | --- |")
            blocks += [f"| `{name}` | `{default}` | {meaning} |" for name, default, meaning in rows]
    return "\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(format_reference(), end="")
