"""How objects show themselves, as text and as HTML. Equal objects give equal output."""
