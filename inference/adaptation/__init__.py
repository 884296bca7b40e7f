"""What sets a sampler's step sizes, between its transitions."""
