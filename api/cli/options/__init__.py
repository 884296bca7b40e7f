"""The options of each command. A class's docstring and fields are its `--help`, which loads no heavy library."""
