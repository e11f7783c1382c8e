"""Run the manual's offline commands and Python examples, and validate the arguments of its other commands."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from bearing.__main__ import main
from bearing.config.compose import compose
from bearing.training import factory

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_DOWNLOADS = re.compile(r"105\.mat|data=public")
PUBLIC_TASK = re.compile(
    r"cwru|^reproduce|^sweep(?!.*data=)|=unseen_bearings|=short_windows|=paper_|=colour_rec|=public"
)
TRAINING = ("train", "crossvalidate", "sweep")
SHORT_TRAINING = ["trainer.max_epochs=1", "trainer.max_steps=2"]


def extract_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def extract_commands(page):
    lines = [line for block in extract_blocks(page, "bash") for line in block.replace("\\\n", " ").splitlines()]
    command_lines = [
        re.sub(r"^(python -m bearing\.|bearing )", "", line)
        for line in lines
        if re.match(r"(python -m )?bearing", line)
    ]
    return [shlex.split(line, comments=True) for line in command_lines]


class DataLoadingReached(BaseException):
    """A command has validated its arguments, and would now download or read its recordings."""


def stop_before_data_loading(*_):
    raise DataLoadingReached


def reaches_data_loading(arguments):
    try:
        main(arguments)
    except DataLoadingReached:
        return True
    return False


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_commands(page) or extract_blocks(page, "python")],
    ids=lambda page: page.stem,
)
def test_page_examples_run(page, user_recordings, new_recordings, user_run, repository, monkeypatch):
    """Examples that need a download run only until they would start it."""
    shutil.copytree(repository / "examples", "examples")
    shutil.copytree(user_recordings, "recordings")
    Path("new").mkdir()
    for path in new_recordings.glob("*/*.wav"):
        shutil.copy(path, "new")
    shutil.copy(next(new_recordings.glob("outer/*")), "pump.wav")
    files = sorted(Path("recordings").glob("*/*.wav"))
    rows = [f"{path},{path.parent.name},{'ABC'[index % 3]}" for index, path in enumerate(files)]
    Path("table.csv").write_text("\n".join(["file,label,bearing_id", *rows]))
    Path("route.csv").write_text("file,rpm,bearing\npump.wav,1800,6205")
    if not any("output_dir=run" in command for command in extract_commands(page)):
        shutil.copytree(user_run, "run")

    example_count = 0
    for arguments in extract_commands(page):
        if PUBLIC_TASK.search(" ".join(arguments)):
            with monkeypatch.context() as patch:
                patch.setattr(factory, "list_labelled_entries", stop_before_data_loading)
                assert reaches_data_loading(arguments), arguments
        elif not NEEDS_DOWNLOADS.search(" ".join(arguments)):
            overrides = (
                SHORT_TRAINING if arguments[0] in TRAINING else ["cache_dir=spare"] if arguments[0] == "cache" else []
            )
            assert main([*arguments, *overrides]) == 0, arguments
        else:
            continue
        example_count += 1
    namespace = {}
    for code in extract_blocks(page, "python"):
        if not NEEDS_DOWNLOADS.search(code):
            exec(code, namespace)
            example_count += 1
    assert example_count, "nothing on this page was run"
    for text in extract_blocks(page, "yaml"):
        if text.startswith("extends"):
            Path("custom.yaml").write_text(text)
            assert compose(["experiment=custom.yaml"]).data.classes


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "checkpoints/README.md"], ids=lambda page: page.stem
)
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
