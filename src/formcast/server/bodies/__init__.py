"""The JSON bodies of requests, as Pydantic models. Each route adds its own fields to these.

base.py           which unknown fields are ignored, and which are refused
generating.py     sampling, the budget and the output's type
conversation.py   what chat completions and responses add to those: tools, and reasoning
tools.py          the tools that a request offers, and `tool_choice`
messages.py       a conversation's messages or items
"""
