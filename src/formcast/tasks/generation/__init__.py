"""Has the model write what a task cannot classify or extract, and ties that to the text.

`completer` keeps a `draft` for each part of a text, and runs these steps on it:

1. `quote_search` scores the text's spans as answers for a record's quotes.
2. `writer` generates the rest under the type's masks, with the known values fixed by `pinning`.
3. `revision` corrects the values that the text contradicts, and `grounding` respells the quotes.
4. `names` adds to lists of names those that the model left out, and sorts them by kind.
5. `merging` joins the parts' answers.
"""
