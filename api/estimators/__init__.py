"""The scikit-learn estimators. Each holds settings and, once it is fitted, a masker, a model and a posterior."""
