"""Colouring source text. It tells few kinds of token apart, which Pygments' releases agree on."""

import itertools

from workbench.cards.markup import BLUE, GREEN, RED, Markup, element, join, tint

_STYLES = {
    "Token.Keyword": "color:#b05cd6",
    "Token.Operator.Word": "color:#b05cd6",
    "Token.Literal.String": "color:#35a058",
    "Token.Literal.Number": "color:#c9701a",
    "Token.Name.Decorator": "color:#3583e0",
    "Token.Comment": "opacity:0.65",
}
_CHANGES = {"+": GREEN, "-": RED, "@": BLUE}


def highlight(text: str, language: str) -> Markup:
    if language == "diff":
        return join(*map(_changed_line, text.split("\n")))
    from pygments.lexers import get_lexer_by_name

    tokens = get_lexer_by_name(language, ensurenl=False).get_tokens(text)
    runs = (
        (style, "".join(words for _, words in run))
        for style, run in itertools.groupby(tokens, lambda token: _style(str(token[0])))
    )
    return join(*(element("span", run, style=style) if style else run for style, run in runs))


def _style(token: str) -> str:
    return next((style for kind, style in _STYLES.items() if token.startswith(kind)), "")


def _changed_line(line: str) -> Markup:
    colour = _CHANGES.get(line[:1])
    return element("div", line or " ", style=f"background:{tint(colour, 0.18)}" if colour else "")
