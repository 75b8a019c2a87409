"""Escaping of users' text, such as file and run names, so that output formats keep it literal."""

import re

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# An underscore between two letters or digits, as in a setting's name, is never emphasis.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # not arguments of a preceding \\
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "†": r"$\dagger$",
    }
)


def escape_formula(value: object) -> str:
    """Returns `value` as text, after an apostrophe if a spreadsheet would evaluate it."""
    text = str(value)
    is_formula = text.startswith(FORMULA_PREFIXES) and not SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def escape_markdown(text: str) -> str:
    """Returns `text` on one line, as Markdown that displays it literally, also in a table."""
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.splitlines()))


def escape_latex(text: str) -> str:
    """Returns `text` on one line, as LaTeX that typesets it literally, also in a table."""
    escaped = " ".join(text.splitlines()).translate(LATEX_REPLACEMENTS)
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash
