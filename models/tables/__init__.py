"""Fitted models of tables: trees, networks and neural trees, which predict from encoded rows."""
