"""The maskers that estimators hold. Each turns what a user gives into checked arrays, as learnt from a study."""
