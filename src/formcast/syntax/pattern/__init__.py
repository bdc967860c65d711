"""Regular expressions: one tree for every dialect, and its lowering to grammar nodes."""
