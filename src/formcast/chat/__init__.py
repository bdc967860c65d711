"""Messages, chat templates, and each model's format for tools and reasoning."""
