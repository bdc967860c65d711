from formcast.tasks.alignment.stated_values import StatedValues
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.extraction import candidates
from formcast.tasks.extraction.profile import SlotProfile
from formcast.tasks.extraction.words import Words
from formcast.tasks.mentions import Conventions
from formcast.tasks.schema.slots import Slot
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.spans import overlap


def test_a_tagged_span_is_compared_only_with_the_numbers_near_it(monkeypatch):
    compared = []
    monkeypatch.setattr(
        candidates, "overlap", lambda *pair: compared.append(pair) or overlap(*pair)
    )
    amounts = range(100, 400)
    text = "".join(f"EUR{amount}\n" for amount in amounts)
    reader = candidates.CandidateReader(
        Slot.of(SchemaView.of({"type": "number"})),
        SlotProfile(),
        Words(Encoding.without_states(text)),
        StatedValues(text, Conventions()),
    )
    found = reader.from_finder(((start, start + 6), 0.9) for start in range(0, len(text), 7))
    assert [candidate.value for candidate in found] == [*amounts]
    assert len(compared) <= 2 * len(amounts)
