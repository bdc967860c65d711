"""What a chat model writes around its answer: reasoning, channels, and the markers between them.

    <think>Two and two.</think><|channel|>final<|message|>4
    reasoning                  frame                      answer

Each part has a grammar, and a parser that works on a stream (see `scanner`).
"""
