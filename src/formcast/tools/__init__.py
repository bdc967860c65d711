"""Tool calls: their grammar in each model's style, and the `ToolCall`s parsed from the output.

`specs` reads the user's tools and `calls` builds the grammar. A style says how a model writes a
call: `styles` has the ones with names, and `detection` infers any other from a chat template.
`keyed_arguments`, `notations` and `respelling` serve styles whose arguments are not JSON.
"""

from formcast.tools.calls import ToolCall, tools

__all__ = ["ToolCall", "tools"]
