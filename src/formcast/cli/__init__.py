"""The `formcast` command. Reading and writing files is the work of `formcast.files`.

app.py             lists the commands, and turns errors into messages
commands/          a file for each command: its options, and what it does with them
jobs/              `run --input`: batch jobs, which can be stopped and resumed
tasks/             makes a `Task` from options or from a task file, and prints its report
output_types.py    `--schema`, `--type` and the like, as a `Grammar`
settings.py        `--model` and the options of generating, and the loading of that model
runners.py         gives inputs to the model, and yields their completions in order
values.py          a completion's value, as JSON
console.py         standard output, standard error and the exit statuses
"""

from formcast.cli.app import main

__all__ = ["main"]
