"""A file for each command. `options.py` has the options that several of them share."""
