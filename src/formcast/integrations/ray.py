"""Maps a Ray Data set through a pool of actors, each of which loads the model once.

`generate` takes a type and prompts, and `run_task` a saved task and texts.
"""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pydantic_core

from formcast import models
from formcast.api import Completion, Generator
from formcast.api.options import Options
from formcast.arguments import whole
from formcast.backends.native import import_extra
from formcast.errors import ModelError, OptionError, ServerError
from formcast.files.results.lines import answer_json
from formcast.ir import Grammar
from formcast.models import AnyModel, Model
from formcast.outputs import grammar_for
from formcast.remote import RemoteModel
from formcast.tasks import Task
from formcast.tasks.storage.task_file import TaskFile

__all__ = ["generate", "run_task"]

_UNFIT_OPTIONS = {
    "rng": "give seed",
    "samples": "repeat the rows, each with its own key",
    "progress": "Ray shows its own",
}
_GENERATED = {"output": "string", "finish_reason": "string", "error": "string"}
_ANSWERED = {"output": "string", "confidence": "double", "fields": "string", "error": "string"}

_Row: TypeAlias = dict[str, Any]


class _Columns(NamedTuple):
    read: Mapping[str, object]
    """The arguments that may name a column, by their own names."""
    added: Mapping[str, str]
    """Arrow's name for the type of each new column."""
    prefix: str

    def check(self, names: Sequence[str]) -> None:
        for option, name in self.read.items():
            if isinstance(name, str) and name not in names:
                raise OptionError(f"{option}={name!r} is no column: give one of {', '.join(names)}")
        for name in (self.prefix + it for it in self.added):
            if name in names:
                raise OptionError(f"the data set has a column {name!r} already: give a prefix")


def generate(
    dataset: Any,
    model: str | os.PathLike[str] | Callable[[], AnyModel],
    output_type: Any = None,
    *,
    base_url: str | None = None,
    prompt: str | Callable[[dict[str, Any]], Any] = "prompt",
    actors: int | None = None,
    seed: int | None = None,
    key: str | None = None,
    prefix: str = "",
    rows_per_call: int = 32,
    remote_args: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """A lazy `Dataset` with three more columns: `output` (JSON text), `finish_reason` and `error`.

    `model` is a transformers name, a GGUF file, or a function that loads a model. `prompt` names
    the column of prompts, or makes a prompt from a row. `options` are those of a `Generator`.
    A remote model is given as it is, or by its name and `base_url`. Each actor reads the key from
    its environment. If the server is down, the whole run fails with a `ServerError`.

    A row's draws follow from `seed`, its prompt and its `key` column, and not from where the row
    lies. `actors` is the size of the pool, which by default grows to fill the cluster, and
    `remote_args` say what each actor needs, such as `{"num_gpus": 1}`. Ray is never started here.
    """
    if not isinstance(prompt, str) and not callable(prompt):
        raise OptionError(f"prompt={prompt!r}: give a column's name, or a function of a row")
    if seed is not None and not isinstance(seed, int):
        raise OptionError(f"seed={seed!r}: give one int")
    for name in sorted(options.keys() & _UNFIT_OPTIONS):
        raise OptionError(f"{name} does not apply to a data set: {_UNFIT_OPTIONS[name]}")
    Options().updated(options)

    load, grammar = _loader(model, base_url), grammar_for(output_type)
    worker = partial(_Generation, load, grammar, options, prompt, seed, key)
    columns = _Columns({"prompt": prompt, "key": key}, _GENERATED, prefix)
    return _mapped(dataset, worker, columns, actors, rows_per_call, remote_args)


def run_task(
    dataset: Any,
    task: str | os.PathLike[str],
    *,
    text: str = "text",
    model: str | os.PathLike[str] | Callable[[], AnyModel] | None = None,
    base_url: str | None = None,
    actors: int | None = None,
    prefix: str = "",
    rows_per_call: int = 32,
    remote_args: Mapping[str, Any] | None = None,
) -> Any:
    """A lazy `Dataset` with a saved task's `output`, `confidence`, `fields` and `error`.

    `task` is a task file, which only this process needs to have, and `text` names the column that
    it reads. `output` and `fields` are JSON text. The actors answer with what the file has learned.
    `model` is for a task that names none, or whose model lies elsewhere on the actors' nodes. A
    remote model is called only at the `base_url` that is given here. The other arguments are
    those of `generate`.
    """
    if not isinstance(task, str | os.PathLike):
        raise OptionError(f"task is a {type(task).__name__}: save it, and give the file's path")
    if not isinstance(text, str):
        raise OptionError(f"text={text!r}: give a column's name")
    stored = TaskFile.read(task)
    stored.grammar()  # Raises here, and not in each actor, for a type that only code can build.
    if model is None and base_url is None and stored.origin is None:
        raise OptionError(f"{task} names no model: give one with model=")
    if stored.examples and stored.fitted is None:
        raise _would_learn(stored.name, "was saved by a release that learns differently")
    load = None
    if model is not None:
        load = _loader(model, base_url)
    elif base_url or (stored.origin and stored.origin.loader == "remote"):
        load = _loader(stored.load_model(base_url))
    # The file's contents travel with the job, since other nodes do not have it.
    worker = partial(_SavedTask, load, stored.name, Path(task).read_bytes(), text)
    columns = _Columns({"text": text}, _ANSWERED, prefix)
    return _mapped(dataset, worker, columns, actors, rows_per_call, remote_args)


def _mapped(
    dataset: Any,
    worker: Callable[[], Callable[[Any], list[_Row]]],
    columns: _Columns,
    actors: int | None,
    rows_per_call: int,
    remote_args: Mapping[str, Any] | None,
) -> Any:
    data = import_extra("ray.data", "ray")
    if not isinstance(dataset, data.Dataset):
        raise OptionError(f"dataset is a {type(dataset).__name__}: give a ray.data.Dataset")
    whole(1).check(actors=actors, rows_per_call=rows_per_call)
    if known_columns := dataset.columns(fetch_if_missing=False):
        columns.check(known_columns)
    return dataset.map_batches(
        _Actor,
        fn_constructor_args=(worker, columns),
        compute=data.ActorPoolStrategy(size=actors),
        batch_size=rows_per_call,
        # Arrow leaves the other columns exactly as they were, nulls and nested values too.
        batch_format="pyarrow",
        **{"num_cpus": 1, **(remote_args or {})},
    )


def _loader(model: Any, base_url: str | None = None) -> Callable[[], AnyModel]:
    if base_url is not None:
        # Made here too, so that a bad address or name is refused before any actor starts.
        model = models.remote(base_url, model)
    if isinstance(model, RemoteModel):
        return lambda: model
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        is_gguf = name.lower().endswith(".gguf")
        return partial(models.llamacpp if is_gguf else models.transformers, name)
    if isinstance(model, AnyModel) or not callable(model):
        raise OptionError(
            f"model is a {type(model).__name__}, but each actor loads its own: give a name, a "
            "GGUF file, or a function such as `lambda: models.transformers(name)`"
        )
    loader: Callable[[], AnyModel] = model
    return loader


def _load_in_actor(load: Callable[[], AnyModel]) -> AnyModel:
    """Loads a model within what Ray has given this actor, which Ray itself does not enforce."""
    import ray

    context = ray.get_runtime_context()
    assigned = context.get_assigned_resources()
    if not assigned.get("GPU"):
        # Otherwise every actor of a node would load its model onto the first GPU.
        os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    model = load()
    if not isinstance(model, AnyModel):
        raise ModelError(
            f"the function gave a {type(model).__name__}: return a model of formcast.models"
        )
    if not isinstance(model, Model):
        return model
    if str(model.backend.device).startswith("cpu"):
        [node] = [it for it in ray.nodes() if it["NodeID"] == context.get_node_id()]
        share = (assigned.get("CPU") or 1) / (node["Resources"].get("CPU") or 1)
    else:
        share = assigned.get("GPU", 1)
    model.share_memory(min(share, 1))
    return model


class _Actor:
    """Keeps nothing between calls, so Ray can give a dead actor's rows to a new one."""

    def __init__(
        self, worker: Callable[[], Callable[[Any], list[_Row]]], columns: _Columns
    ) -> None:
        self._results, self._columns = worker(), columns

    def __call__(self, table: Any) -> Any:
        import pyarrow

        self._columns.check(table.column_names)
        results = self._results(table)
        for name, kind in self._columns.added.items():
            # With its type named, a column that is all nulls here still joins the other blocks'.
            cells = pyarrow.array([it.get(name) for it in results], pyarrow.type_for_alias(kind))
            table = table.append_column(self._columns.prefix + name, cells)
        return table


class _Generation:
    def __init__(
        self,
        load: Callable[[], AnyModel],
        grammar: Grammar | None,
        options: Mapping[str, Any],
        prompt: str | Callable[[_Row], Any],
        seed: int | None,
        key: str | None,
    ) -> None:
        self._generator = Generator(_load_in_actor(load), grammar, **options, progress=False)
        self._prompt, self._seed, self._key = prompt, seed, key

    def __call__(self, table: Any) -> list[_Row]:
        results: dict[int, _Row] = {}
        requests: dict[int, tuple[Any, int]] = {}
        for index, row in enumerate(table.to_pylist()):
            try:
                requests[index] = self._request(row)
            except Exception as error:  # The prompt function is the user's, and can raise anything.
                results[index] = _failure(error)
        results.update(zip(requests, self._run(list(requests.values())), strict=True))
        return [results[index] for index in range(len(results))]

    def _request(self, row: _Row) -> tuple[Any, int]:
        """A row's prompt and seed."""
        prompt = row[self._prompt] if isinstance(self._prompt, str) else self._prompt(row)
        if isinstance(prompt, list) and prompt and all(isinstance(m, Mapping) for m in prompt):
            # Arrow gives each message the fields of every other in its block, as nulls.
            prompt = [{k: v for k, v in message.items() if v is not None} for message in prompt]
        elif not isinstance(prompt, str):
            raise OptionError(f"the prompt is {prompt!r:.80}: give a str or a list of messages")
        if self._seed is None:
            return prompt, secrets.randbits(56)
        identity = [self._seed, prompt, None if self._key is None else row[self._key]]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).digest()
        return prompt, int.from_bytes(digest[:7])

    def _run(self, requests: list[tuple[Any, int]]) -> list[_Row]:
        if not requests:
            return []
        prompts, seeds = map(list, zip(*requests, strict=True))
        try:
            return list(map(_result, self._generator.run(prompts, seed=seeds)))
        except ServerError:
            raise
        except Exception as error:  # The model and `stop_when` may be the user's too.
            if len(requests) == 1:
                return [_failure(error)]
        # One row has failed the call for all. Halving finds it, and spares the others.
        middle = len(requests) // 2
        return self._run(requests[:middle]) + self._run(requests[middle:])


class _SavedTask:
    def __init__(
        self, load: Callable[[], AnyModel] | None, name: str, contents: bytes, text: str
    ) -> None:
        """With no `load`, the model is the one that the task file names."""
        self._text = text
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "copy.task")).write_bytes(contents)
            model = _load_in_actor(load or TaskFile.read(path).load_model)
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*learns again")
                try:
                    self._task = Task.load(path, model=model)
                except UserWarning:
                    raise _would_learn(name, "was saved with another model") from None

    def __call__(self, table: Any) -> list[_Row]:
        texts = table.column(self._text).to_pylist()
        given = [text for text in texts if isinstance(text, str)]
        answers = map(answer_json, self._task.run(given, samples=None, progress=False))
        return [
            _as_cells(next(answers))
            if isinstance(text, str)
            else {"error": f"the text is {text!r:.80}: give a str"}
            for text in texts
        ]


def _as_cells(answer: _Row) -> _Row:
    """Ray would merge dicts of different shapes into one, so they go as JSON text."""
    nested = answer.keys() & {"output", "fields"}
    return answer | {name: json.dumps(answer[name], ensure_ascii=False) for name in nested}


def _would_learn(name: str, cause: str) -> ModelError:
    return ModelError(
        f"{name} {cause}, so each actor would have to learn again\n"
        "Learn once beforehand: Task.load(path, model=model).save(path)"
    )


def _result(completion: Completion) -> _Row:
    try:
        output = pydantic_core.to_json(completion.value, by_alias=True).decode()
    except Exception as error:  # Validators and serializers are the user's.
        return _failure(error)
    return {"output": output, "finish_reason": completion.finish_reason}


def _failure(error: Exception) -> _Row:
    message = f"{type(error).__name__}: {error}"
    return {"error": message.encode(errors="backslashreplace").decode()}
