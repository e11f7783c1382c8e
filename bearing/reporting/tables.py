"""Markdown and LaTeX tables for papers, with all cell text escaped."""

import re
from collections.abc import Mapping, Sequence

from bearing.utils.console import replace_control_characters

Rows = Sequence[Mapping[str, str]]

MINUS = "\N{MINUS SIGN}"

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After `\\`, a bare one would be read as its option.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        MINUS: "$-$",
        "±": r"$\pm$",
    }
)


def format_markdown_tables(tables: Mapping[str, Rows], paragraphs: Sequence[str]) -> str:
    r"""Format each table under its title, followed by the paragraphs.

    >>> print(format_markdown_tables({"Accuracy": [{"recipe": "a|b"}]}, []), end="")
    ## Accuracy
    <BLANKLINE>
    | recipe |
    | --- |
    | a\|b |
    """
    blocks = []
    for title, rows in tables.items():
        header, *body = ([_escape_markdown(cell) for cell in line] for line in _to_cell_rows(rows))
        lines = [header, ["---"] + ["---:"] * (len(header) - 1), *body]
        blocks += [f"## {_escape_markdown(title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join([*blocks, *map(_escape_markdown, paragraphs)]) + "\n"


def format_latex_tables(tables: Mapping[str, Rows], paragraphs: Sequence[str]) -> str:
    """Format ``table`` environments that need no package. The paragraphs are appended to the first caption."""
    blocks = []
    for index, (title, rows) in enumerate(tables.items()):
        header, *body = (" & ".join(map(_escape_latex, line)) + r" \\" for line in _to_cell_rows(rows))
        caption = _escape_latex(" ".join([f"{title}.", *(paragraphs if index == 0 else ())]))
        start = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        tabular = [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\hline", header, r"\hline", *body, r"\hline"]
        blocks.append("\n".join([*start, *tabular, r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join(blocks) + "\n"


def _to_cell_rows(rows: Rows) -> list[list[str]]:
    return [list(rows[0]), *([row[column] for column in rows[0]] for row in rows)]


def _collapse_whitespace(text: str) -> str:
    return replace_control_characters(" ".join(text.split()))


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _collapse_whitespace(text))


def _escape_latex(text: str) -> str:
    # Two hyphens would join into a dash.
    return re.sub(r"-(?=-)", "-{}", _collapse_whitespace(text).translate(_LATEX_ESCAPES))
