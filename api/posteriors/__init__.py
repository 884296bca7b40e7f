"""The posteriors that estimators hold. They give every answer of a fitted model."""
