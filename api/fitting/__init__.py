"""The way from a masker's arrays to a posterior: build the model, sample it, and summarise its draws."""
