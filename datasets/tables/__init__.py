"""From table files and data frames to a study, and to a matrix of numbers."""
