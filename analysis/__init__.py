"""From posterior draws to answers: diagnostics, selections, metrics, plots and the report."""
