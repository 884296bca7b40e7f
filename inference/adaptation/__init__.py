"""The adaptation of a sampler's step sizes and minibatches, between its transitions."""
