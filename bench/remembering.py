"""Has tasks remember what the model gave, so that a benchmark can fit many at little cost."""

from formcast.tasks.local_model import LocalModel


def remember_the_models_work():
    """From here on, no text is read, scored or answered twice. It is for one model at a time."""
    known = {}

    def remembered(items, key, compute):
        items = {place: (key(item), item) for place, item in enumerate(items)}
        new = {its_key: item for its_key, item in items.values() if its_key not in known}
        known.update(zip(new, compute([*new.values()]), strict=True))
        return [known[its_key] for its_key, _ in items.values()]

    states, score, generate = LocalModel.hidden_states, LocalModel.score, LocalModel.generate

    def hidden_states(self, opening, texts, questions, depths, options):
        def compute(new):
            return states(self, opening, new, questions, depths, options)

        return iter(remembered(texts, lambda text: (opening, text, *questions, depths), compute))

    LocalModel.hidden_states = hidden_states
    LocalModel.score = lambda self, questions, options: remembered(
        questions, repr, lambda new: score(self, new, options)
    )
    LocalModel.generate = lambda self, requests, options: remembered(
        requests, repr, lambda new: generate(self, new, options)
    )
