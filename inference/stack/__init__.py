"""Neural trees: tree stages, and the pipeline in which they feed a network."""
