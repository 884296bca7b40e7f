"""A study: a table of participants, checked and joined by id to their images."""
