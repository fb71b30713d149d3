"""Cards as plain text, which has no pictures."""

from workbench.cards.model import Bar, Card, Code, Columns, Problem, Stack, Table, Tags, Value


def card(shown: Card) -> str:
    if not shown.name and not shown.fields:
        return text(shown.body)  # A table needs no title.
    title = f"{shown.kind} {shown.name}".strip() + (f", {shown.detail}" if shown.detail else "")
    title += f" ({', '.join(shown.status)})" if shown.status else ""
    fields = {label: lines for label, v in shown.fields.items() if (lines := text(v).splitlines())}
    width = max(map(len, fields), default=0)
    rows = [
        f"  {'' if i else label:{width}}  {line}".rstrip()
        for label, lines in fields.items()
        for i, line in enumerate(lines)
    ]
    return "\n".join([title, *rows, *text(shown.body).splitlines()])


def text(value: Value) -> str:
    match value:
        case str() | int():
            return str(value)
        case Code(words) | Columns(words) | Problem(words) | Bar(words):
            return words
        case Tags():
            return ", ".join(value)
        case Stack():
            return "\n".join(filter(None, map(text, value)))
        case Table():
            return _table(value) if value.rows else value.empty
    return ""


def _table(table: Table) -> str:
    cells = [list(table.header), *([text(cell) for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
