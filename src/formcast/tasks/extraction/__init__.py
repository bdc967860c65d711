"""Finds a type's values in a text, by linear models on the language model's hidden states.

A small model knows far more about a text than it can write. Asked for a list, it loops or stops
early, yet its hidden states show which words belong in it. So with examples, nothing is generated:

1. `profile` sees from the examples which slots the text states, and how answers are written.
2. `words` gives each word a score for each slot, from the states of its tokens and its spelling.
3. `span_selector` turns the scores into one span for a field, and `span_finder` into a list's.
4. `candidates` reads the spans as values. `assembly` chooses among them, and joins them in `rows`.

`extractor` runs these steps, and `trainer` fits their models.
"""
