"""The scikit-learn estimators. They check input and delegate; the algorithms are in the layers below."""
