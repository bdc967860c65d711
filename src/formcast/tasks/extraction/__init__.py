"""Finds a type's values in a text, by linear models on the language model's hidden states.

A small model knows far more about a text than it can write. Asked for a list, it loops or stops
early, yet its hidden states show which words belong in it. So with examples, nothing is generated:

1. `survey` sees from the examples which slots the text states, and how answers are written.
2. `words` gives each word a score for each slot, from the states of its tokens and its spelling.
3. `pointer` turns the scores into the one span of a field, and `tagger` into the spans of a list.
4. `assembly` chooses among the spans, and joins them into rows by the models of `rows`.

`extractor` fits all of these, and runs them.
"""
