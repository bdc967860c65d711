"""Maps a Ray Data set through a pool of actors, each of which loads the model once."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pydantic_core

from formcast import models
from formcast.api import Completion, Generator
from formcast.api.options import Options
from formcast.backends.native import import_extra
from formcast.errors import ModelError, OptionError, ServerError
from formcast.ir import Grammar
from formcast.models import AnyModel, Model
from formcast.outputs import grammar_for
from formcast.remote import RemoteModel

__all__ = ["generate"]

_UNFIT_OPTIONS = {
    "rng": "give seed",
    "samples": "repeat the rows, each with its own key",
    "progress": "Ray shows its own",
}


class _Result(NamedTuple):
    """The columns that are added to a row."""

    output: str | None
    finish_reason: str | None
    error: str | None


@dataclass(frozen=True, slots=True)
class _Job:
    load: Callable[[], AnyModel]
    grammar: Grammar | None
    prompt: str | Callable[[dict[str, Any]], Any]
    seed: int | None
    key: str | None
    columns: tuple[str, ...]
    options: Mapping[str, Any]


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
    data = import_extra("ray.data", "ray")
    if not isinstance(dataset, data.Dataset):
        raise OptionError(f"dataset is a {type(dataset).__name__}: give a ray.data.Dataset")
    if not isinstance(prompt, str) and not callable(prompt):
        raise OptionError(f"prompt={prompt!r}: give a column's name, or a function of a row")
    if seed is not None and not isinstance(seed, int):
        raise OptionError(f"seed={seed!r}: give one int")
    for name, number in (("actors", actors), ("rows_per_call", rows_per_call)):
        if number is not None and (not isinstance(number, int) or number < 1):
            raise OptionError(f"{name}={number!r}: give a positive number")
    for name in sorted(options.keys() & _UNFIT_OPTIONS):
        raise OptionError(f"{name} does not apply to a data set: {_UNFIT_OPTIONS[name]}")
    Options().updated(options)

    columns = tuple(prefix + name for name in _Result._fields)
    job = _Job(
        _loader(model, base_url), grammar_for(output_type), prompt, seed, key, columns, options
    )
    if known_columns := dataset.columns(fetch_if_missing=False):
        _check_columns(job, known_columns)
    return dataset.map_batches(
        _Actor,
        fn_constructor_args=(job,),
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


def _check_columns(job: _Job, names: list[str]) -> None:
    for option, name in (("prompt", job.prompt), ("key", job.key)):
        if isinstance(name, str) and name not in names:
            raise OptionError(f"{option}={name!r} is no column: give one of {', '.join(names)}")
    for name in job.columns:
        if name in names:
            raise OptionError(f"the data set has a column {name!r} already: give a prefix")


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
    model._share_memory(min(share, 1))
    return model


class _Actor:
    """Keeps nothing between calls, so Ray can give a dead actor's rows to a new one."""

    def __init__(self, job: _Job) -> None:
        model = _load_in_actor(job.load)
        self._job = job
        self._generator = Generator(model, job.grammar, **job.options, progress=False)

    def __call__(self, table: Any) -> Any:
        import pyarrow

        _check_columns(self._job, table.column_names)
        results: dict[int, _Result] = {}
        requests: dict[int, tuple[Any, int]] = {}
        for index, row in enumerate(table.to_pylist()):
            try:
                requests[index] = self._request(row)
            except Exception as error:  # The prompt function is the user's, and can raise anything.
                results[index] = _failure(error)
        results.update(zip(requests, self._run(list(requests.values())), strict=True))
        for field, name in enumerate(self._job.columns):
            # With its type named, a column that is all nulls here still joins the other blocks'.
            cells = [results[index][field] for index in range(len(results))]
            table = table.append_column(name, pyarrow.array(cells, pyarrow.string()))
        return table

    def _request(self, row: dict[str, Any]) -> tuple[Any, int]:
        """A row's prompt and seed."""
        job = self._job
        prompt = row[job.prompt] if isinstance(job.prompt, str) else job.prompt(row)
        if isinstance(prompt, list) and prompt and all(isinstance(m, Mapping) for m in prompt):
            # Arrow gives each message the fields of every other in its block, as nulls.
            prompt = [{k: v for k, v in message.items() if v is not None} for message in prompt]
        elif not isinstance(prompt, str):
            raise OptionError(f"the prompt is {prompt!r:.80}: give a str or a list of messages")
        if job.seed is None:
            return prompt, secrets.randbits(56)
        identity = [job.seed, prompt, None if job.key is None else row[job.key]]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).digest()
        return prompt, int.from_bytes(digest[:7])

    def _run(self, requests: list[tuple[Any, int]]) -> list[_Result]:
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


def _result(completion: Completion) -> _Result:
    try:
        output = pydantic_core.to_json(completion.value, by_alias=True).decode()
    except Exception as error:  # Validators and serializers are the user's.
        return _failure(error)
    return _Result(output, completion.finish_reason, None)


def _failure(error: Exception) -> _Result:
    message = f"{type(error).__name__}: {error}"
    return _Result(None, None, message.encode(errors="backslashreplace").decode())
