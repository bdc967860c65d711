"""The task files that `formcast serve` is given, and the models that they need."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast.cli import settings as loading
from formcast.cli.settings import DEFAULT_MODEL, RunSettings
from formcast.cli.tasks.saved import SavedTask
from formcast.errors import OptionError

if TYPE_CHECKING:
    from formcast.models import Model
    from formcast.server.served_task import ServedTask


class TaskFiles:
    """Reads the files at once. The server's own model is the first task's, if none is named."""

    def __init__(self, paths: Sequence[Path], settings: RunSettings) -> None:
        self._tasks: dict[str, SavedTask] = {}
        self._models: dict[str, RunSettings] = {}
        """How to load each task's model, by the task's name."""
        for path in paths:
            if other := self._tasks.get(path.stem):
                raise OptionError(
                    f"{other.path} and {path} would both be served as {path.stem!r}: rename one"
                )
            self._tasks[path.stem] = task = SavedTask(path)
            self._models[path.stem] = task.with_model(settings)
        self._main = next(iter(self._models.values()), settings)

    def model_name(self, given: str | None) -> str:
        """What requests call the server's own model."""
        name = self._main.model or DEFAULT_MODEL
        # Clients are not told the path of a local model.
        name = Path(name).resolve().name if os.path.exists(name) else name
        if given in self._tasks:
            raise OptionError(f"--name {given} is the name of a task too: give another")
        # A task is often named after the folder of the model that was trained for it.
        return given or (f"{name}-model" if name in self._tasks else name)

    def load(self, **options: Any) -> tuple["Model | None", dict[str, "ServedTask"]]:
        """The server's own model unless that is remote, and the tasks by their names."""
        from formcast.models import Model
        from formcast.server.served_task import ServedTask

        needed = dict.fromkeys([self._main, *self._models.values()])
        models = {settings: loading.load(settings, **options) for settings in needed}
        local = {key: model for key, model in models.items() if isinstance(model, Model)}
        for model in local.values():
            model.share_memory(1 / len(local))
        served = {}
        for name, saved in self._tasks.items():
            task = saved.load(models[self._models[name]]).fit()
            served[name] = ServedTask(task, saved.stored.options.get("max_tokens"))
        return local.get(self._main), served
