"""The base of all that shows itself as a card."""

from types import SimpleNamespace

from workbench.cards import plain
from workbench.cards.model import Card


class Shown:
    """An object that shows itself as a card."""

    def _card(self) -> Card:
        raise NotImplementedError

    def __repr__(self) -> str:
        return plain.card(self._card())

    def _repr_html_(self) -> str:
        from workbench.cards import html

        return html.card(self._card())

    def _display_(self) -> object:
        """For marimo, which would otherwise show a list or a mapping as its items."""
        return SimpleNamespace(_mime_=lambda: ("text/html", str(self._repr_html_())))
