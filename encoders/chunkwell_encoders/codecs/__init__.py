"""One codec per kind of value."""
