"""Output types and tools become grammars here, and finished texts become values.

Importing this does not import pydantic: that waits for the first Python type.
"""

from formcast.outputs.json_values import json_schema
from formcast.outputs.markers import token
from formcast.outputs.output_type import grammar_for
from formcast.outputs.thinking import reasoning
from formcast.outputs.tool_calls import ToolCall, tools

__all__ = ["ToolCall", "grammar_for", "json_schema", "reasoning", "token", "tools"]
