"""How the models of tables are fitted: Bayesian trees, networks, neural trees and feature selection."""
