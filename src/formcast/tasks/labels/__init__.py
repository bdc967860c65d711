"""Chooses one label, or a set of labels, by two kinds of evidence.

`similarity` compares a text with each label's name, description and examples, from the pass that
has read the text already. `questions` asks the model about the few labels that are still open.
`classifier` weighs the two, and leaves the questions out where the examples show no gain from them.
"""
