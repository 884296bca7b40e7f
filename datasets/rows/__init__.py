"""One look at the rows, for those that are odd."""
