"""The command's tasks: where one comes from, and the report on how well it does."""
