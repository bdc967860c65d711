import json

import pytest

from formcast import Task, grammars
from tests.server.serving import OSLO


def decide(server, *questions, input="It rains in Bergen."):
    return server.sdk.decisions.create(model="any", input=input, questions=questions).answers


def test_each_kind_of_question_gets_a_tasks_probabilities(server, puppet):
    def shares(output_type, instructions):
        task = Task(puppet.model, output_type, instructions=instructions)
        return task.probabilities("It rains in Bergen.")

    choices = [{"value": "wet", "description": "rain"}, {"value": "dry"}]
    levels = [{"label": "low"}, {"label": "mid"}, {"label": "top", "description": "a storm"}]
    predicate, choice, score = decide(
        server,
        {"type": "predicate", "instructions": "It is wet.", "name": "wet"},
        {"type": "choice", "instructions": "How is it?", "choices": choices},
        {"type": "score", "instructions": "How bad?", "levels": levels},
    )
    assert (predicate.name, choice.name) == ("wet", None)
    assert predicate.probability == pytest.approx(shares(bool, "It is wet.")[True])

    expected = shares(grammars.choice({"wet": "rain", "dry": None}), "How is it?")
    assert {p.value: p.probability for p in choice.probabilities} == pytest.approx(expected)
    assert choice.confidence == pytest.approx(expected[choice.choice])
    assert choice.confidence >= 0.5

    expected = shares(grammars.choice({"low": None, "mid": None, "top": "a storm"}), "How bad?")
    assert [(p.value, p.label) for p in score.probabilities] == list(enumerate(expected))
    assert score.score == pytest.approx(expected["mid"] + 2 * expected["top"])


def test_a_boolean_and_its_spelling_are_different_choices(server):
    values = [True, "true", False]
    choices = [{"value": value} for value in values]
    [answer] = decide(server, {"type": "choice", "instructions": "Which?", "choices": choices})
    assert json.dumps([p.value for p in answer.probabilities]) == json.dumps(values)
    assert sum(p.probability for p in answer.probabilities) == pytest.approx(1)


def test_a_conversation_is_written_out_for_the_model(server, puppet):
    conversation = [
        {"role": "user", "content": [{"type": "input_json", "data": {"trip": 1}}]},
        {"type": "function_call", "call_id": "1", "name": "visit", "arguments": OSLO},
        {"type": "function_call_output", "call_id": "1", "output": "Rain."},
    ]
    decide(server, {"type": "predicate", "instructions": "It went well."}, input=conversation)
    transcript = f'user: {{"trip": 1}}\nassistant: visit({OSLO})\ntool: Rain.'
    assert any(transcript in prompt for prompt in puppet.texts)
