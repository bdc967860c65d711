"""Feeds a call's requests to the engine a few at a time, so that memory does not grow with them."""

from collections.abc import Generator, Iterable, Iterator
from itertools import count, islice
from typing import Generic, TypeVar

from formcast.engine.request import Request, Update
from formcast.local.loaded_model import LoadedModel

_Label = TypeVar("_Label")


class RequestWindow(Generic[_Label]):
    """The unfinished requests of one call, each with a label by which the caller knows it."""

    def __init__(self, model: LoadedModel) -> None:
        self._channel = model.runner.open()
        self._labels: dict[Request, _Label] = {}
        self._new: list[Request] = []

    def __len__(self) -> int:
        return len(self._labels)

    def add(self, request: Request, label: _Label) -> None:
        self._labels[request] = label
        self._new.append(request)

    def read(self) -> Iterator[tuple[_Label, Update]]:
        """Sends the new requests together, and gives the updates of the next step that has any."""
        new, self._new = self._new, []
        self._channel.add(new)
        for update in self._channel.read():
            label = self._labels[update.request]
            if update.finished:
                del self._labels[update.request]
            yield label, update

    def close(self) -> None:
        """Aborts the requests that are not finished."""
        self._channel.close()


def results_in_order(
    model: LoadedModel, requests: Iterable[Request], batch_size: int
) -> Generator[Update, None, None]:
    """The last update of each request. At most a batch of them wait for a slower, earlier one."""
    waiting = enumerate(requests)
    finished: dict[int, Update] = {}
    window: RequestWindow[int] = RequestWindow(model)
    try:
        for place in count():
            while place not in finished:
                free_rows = min(batch_size, 2 * batch_size - len(finished)) - len(window)
                for number, request in islice(waiting, free_rows):
                    window.add(request, number)
                if not window:
                    return
                finished.update(window.read())
            yield finished.pop(place)
    finally:
        window.close()
