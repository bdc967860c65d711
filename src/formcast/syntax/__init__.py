"""Front ends that turn written syntax into grammars: regex, choice, text, Lark and GBNF."""
