"""From table files and data frames to columns of numbers and labels."""
