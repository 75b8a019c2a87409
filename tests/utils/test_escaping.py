"""Users' text stays literal in Markdown and LaTeX."""

import html

import pytest
from markdown_it import MarkdownIt

from cdfsl_core.reports.tables import format_latex, format_markdown
from cdfsl_core.utils.escaping import escape_latex, escape_markdown


@pytest.mark.parametrize(
    "text",
    [
        "a|b",
        "*a* **b** _c_ __init__ ~~d~~",
        "`a` [b](c) ![d](e)",
        "<b>a</b> &amp;",
        r"C:\runs\_a\*",
        "crème_brûlée 青椒_",
    ],
)
def test_a_markdown_cell_renders_as_its_text(text):
    markdown = format_markdown([{"Name": escape_markdown(text), "Next": "x"}], pad=True)
    rendered = MarkdownIt("js-default", {"html": True}).render(markdown)
    assert f"<td>{html.escape(text)}</td>\n<td>x</td>" in rendered


def test_markdown_keeps_a_setting_name_readable_and_a_cell_on_one_line():
    assert escape_markdown("fine_tune.lr=1e-05\r\nb") == "fine_tune.lr=1e-05 b"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_b & 5% #1 $x$", r"a\_b \& 5\% \#1 \$x\$"),
        (r"\input{a}", r"\textbackslash{}input\{a\}"),
        ("[1] *", "{[}1{]} {*}"),
        ("a---b\n\nc", "a-{}-{}-b  c"),
        ("~<", r"\textasciitilde{}\textless{}"),
    ],
)
def test_latex_special_characters_are_escaped(text, expected):
    assert escape_latex(text) == expected


def test_a_latex_table_wraps_only_long_labels():
    short = format_latex([{"Method": "a_b", "Margin": "-1.00 ± 0.50"}], "100%")
    assert r"\begin{tabular}{lr}" in short and r"\caption{100\%}" in short
    assert r"a\_b & $-$1.00 $\pm$ 0.50 \\" in short
    long = format_latex([{"Method": "a/b_" * 30, "Margin": ""}], "")
    assert r"\begin{tabular}{p{" in long and r"a/\allowbreak{}b\_\allowbreak{}" in long
