"""Model files. docs/saved-format.md describes them."""
