"""Has the model write what a task cannot score or extract, and ties that to the text.

`completer` runs the steps, for each part of a long text:

1. `quote_search` scores the text's spans for the record's own quotes.
2. `writer` generates the rest under the type's masks, with all that is known pinned by `pinning`.
3. `grounding` finds each value's span, and `revision` mends those that the text contradicts.
4. `names` adds to lists of names those that the model left out, and sorts them by kind.
5. `merging` joins the parts' answers.
"""
