"""Input checks of the rows: outliers, duplicates, summary rows, and new rows unlike the training rows."""
