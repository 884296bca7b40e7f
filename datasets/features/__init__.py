"""From the columns of a data frame to the features, covariates and random effects of a model."""
