"""Images through tiny random models of each family, against transformers' own results."""

from functools import cache

import pytest
import torch
import transformers

from formcast import Generator, ModelError, Task, grammars, models
from formcast.api.options import Options
from formcast.backends.transformers import selection
from formcast.backends.transformers.packed import PackedBackend
from formcast.chat.images import take_images
from formcast.local.context import Context
from formcast.local.hidden_states import hidden_states
from formcast.models import Extension
from tests.backends.vision_models import FAMILIES, picture, tiny_vision_model

LETTERS = grammars.regex("[a-z]{8}")
# Masks within an image, positions of its own, and a cache that cannot be cut back.
HARD = ["gemma3", "qwen3_vl", "qwen3_5"]
WAYS = [*((kind, "packed") for kind in FAMILIES), *((kind, "rowwise") for kind in HARD)]


@cache
def loaded(kind, way="packed"):
    own, processor = tiny_vision_model(kind)
    with pytest.MonkeyPatch.context() as patch:
        if way == "rowwise":
            patch.setattr(selection, "_why_not_packed", lambda *_: "the test says so")
        model = models.transformers(own, tokenizer=processor)
        placed(model.backend, [user(picture(0))])  # The trial, which takes the same way.
    assert isinstance(model.backend, PackedBackend) == (way == "packed")
    return model, own, processor


def user(*parts):
    """A message of texts and pictures."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "image": part}
        for part in parts
    ]
    return {"role": "user", "content": content}


def own_inputs(processor, messages):
    return processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )


def own_letters(own, processor, messages):
    """What `generate` writes if it may write only letters."""
    letters = processor.tokenizer.convert_tokens_to_ids(list("abcdefghijklmnopqrstuvwxyz"))
    output = own.generate(
        **own_inputs(processor, messages),
        do_sample=False,
        max_new_tokens=8,
        prefix_allowed_tokens_fn=lambda *_: letters,
    )
    return processor.decode(output[0, -8:])


def placed(backend, messages):
    bare, images = take_images(messages)
    return backend.place_images(backend.tokenizer.encode_chat(bare), images)


def own_logits(own, processor, messages):
    with torch.no_grad():
        return own(**own_inputs(processor, messages), use_cache=False).logits[0]


@pytest.mark.parametrize(("kind", "way"), WAYS)
def test_a_text_has_the_hidden_states_of_the_decoder(kind, way):
    model, own, _ = loaded(kind, way)
    tokens = model.backend.tokenizer.encode_text("Some words, and no picture")
    [states] = hidden_states(model, [(Context(tokens), 5)], [0.0], Options())
    with torch.no_grad():
        every = own(input_ids=torch.tensor([tokens]), output_hidden_states=True).hidden_states
    assert_near(torch.from_numpy(states[:, 0]), every[1][0, -5:])


def test_an_image_is_encoded_again_by_a_tower_that_has_changed():
    own, processor = tiny_vision_model("gemma3")
    model, messages = models.transformers(own, tokenizer=processor), [user(picture(0), "Say")]
    session = model.session(messages)
    session.fork().generate(LETTERS, temperature=0)
    for weight in own.model.multi_modal_projector.parameters():
        weight.data.normal_()
    assert session.generate(LETTERS, temperature=0) == own_letters(own, processor, messages)


def assert_near(logits, expected):
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-3 * expected.abs().max().item())


TWO_IMAGES = [
    user(picture(1), "What is this?"),
    {"role": "assistant", "content": "Noise."},
    user("And this, ", picture(2, (16, 32)), "\nthen?"),
]
SIDE_BY_SIDE = [user("Compare", picture(3, (24, 24)), picture(1))]


@pytest.mark.parametrize(("kind", "way"), WAYS)
def test_rows_with_images_give_the_models_own_tokens_and_logits(kind, way):
    model, own, processor = loaded(kind, way)
    backend, prompts = model.backend, [TWO_IMAGES, [user("No image here.")], SIDE_BY_SIDE]
    extensions, expected = [], []
    for messages in prompts:
        tokens, media = placed(backend, messages)
        assert tokens == own_inputs(processor, messages)["input_ids"][0].tolist()
        extensions.append(Extension(backend.open(), tokens, len(tokens), media))
        expected.append(own_logits(own, processor, messages))
    assert_near(backend.extend(extensions), torch.cat(expected))
    for extension in extensions:
        backend.drop(extension.slot)


@pytest.mark.parametrize(("kind", "way"), WAYS)
def test_a_slot_can_be_forked_and_cut_back_around_its_images(kind, way):
    model, own, processor = loaded(kind, way)
    backend, expected = model.backend, own_logits(own, processor, TWO_IMAGES)
    tokens, media = placed(backend, TWO_IMAGES)
    slot = backend.open()
    backend.extend([Extension(slot, tokens, 0, media)])
    for length in (len(tokens) - 2, media[1].start + media[1].length, media[1].start, 1):
        fork = backend.fork(slot, length)
        backend.truncate(slot, length)
        rest = [image for image in media if image.start >= length]
        both = [Extension(each, tokens[length:], 2, rest) for each in (slot, fork)]
        assert_near(backend.extend(both), expected[-2:].repeat(2, 1))
        backend.drop(fork)
    backend.drop(slot)


@pytest.mark.parametrize(("kind", "way"), WAYS)
def test_greedy_text_is_that_of_generate(kind, way):
    model, own, processor = loaded(kind, way)
    prompts = [[user("No image here.")], TWO_IMAGES, SIDE_BY_SIDE]
    # This leaves Qwen-VL holding the shift of its last prompt, which must not reach ours.
    expected = [own_letters(own, processor, messages) for messages in prompts]
    assert model(prompts, LETTERS, temperature=0) == expected


def test_a_cached_prefix_serves_the_same_image_and_never_another():
    model, own, processor = loaded("llava")
    first, second = ([user("Read this: ", picture(seed), "Well?")] for seed in (10, 11))
    _, [image] = placed(model.backend, first)
    spell = Generator(model, LETTERS, temperature=0)
    runs = [spell.run(messages) for messages in (first, second, first)]
    assert runs[1].usage.cached_tokens <= image.start
    assert runs[2].usage.cached_tokens >= image.start + image.length
    expected = [own_letters(own, processor, messages) for messages in (first, second, first)]
    assert [run.value for run in runs] == expected
    assert expected[0] != expected[1]


@pytest.mark.parametrize("kind", HARD)
def test_a_session_takes_images_in_any_turn(kind, tmp_path):
    model, own, processor = loaded(kind)
    picture(4).save(path := tmp_path / "first.png")
    with model.session([user(path, "One?")]) as session:
        path.unlink()
        said = session.generate(LETTERS, temperature=0)
        session.append([later := user("Two?", picture(5, (16, 32)))])
        done = session.fork().run(LETTERS, temperature=0)
    history = [user(picture(4), "One?"), {"role": "assistant", "content": said}, later]
    assert said == own_letters(own, processor, history[:1])
    assert done.value == own_letters(own, processor, history)
    assert done.usage.cached_tokens >= own_inputs(processor, history[:1])["input_ids"].numel()


def test_a_task_tells_images_apart():
    model, _, _ = loaded("llava")
    task = Task(model, LETTERS)
    pictures = [picture(10), picture(11)]
    together = task(pictures)
    assert together == [task(each) for each in pictures]
    assert together[0] != together[1]


def test_the_tower_runs_once_for_the_trial_and_all_samples():
    own, processor = tiny_vision_model("llava")
    runs = []
    own.model.vision_tower.register_forward_hook(lambda *_: runs.append(1))
    model = models.transformers(own, tokenizer=processor)
    assert len(model([user(picture(1))], LETTERS, samples=3, seed=0)) == 3
    assert len(runs) == 1


def test_text_that_spells_a_placeholder_stays_text():
    model, _, processor = loaded("llava")
    tokens, [image] = placed(model.backend, [user("<image> or <ima", "ge>", picture(1))])
    assert tokens.count(processor.image_token_id) == image.length
    assert processor.decode(tokens[: image.start]) == "<turn>user\n<image> or <image>"


def test_a_folder_loads_with_its_processor_and_that_ones_template(tmp_path):
    own, processor = tiny_vision_model("llava")
    # As in LLaVA's own, a plain string would be lost.
    processor.chat_template = processor.chat_template.replace("{{ message.content }}", "")
    processor.tokenizer.chat_template = "{{ raise_exception('not this one') }}"
    own.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    as_parts = [TWO_IMAGES[0], {**user("Noise."), "role": "assistant"}, TWO_IMAGES[2]]
    expected = own_letters(own, processor, as_parts)
    for model in (
        models.transformers(tmp_path, "cpu"),
        models.transformers(own, tokenizer=processor),
    ):
        assert model(TWO_IMAGES, LETTERS, temperature=0) == expected


def test_an_image_that_the_template_leaves_out_is_refused():
    own, processor = tiny_vision_model("llava")
    processor.chat_template = processor.chat_template.replace("<image>", "")
    with pytest.raises(ModelError, match="chat template left a place for 0"):
        models.transformers(own, tokenizer=processor)([user("Look", picture(1))], LETTERS)


def test_an_image_that_the_processor_refuses_fails_only_its_row():
    model, _, _ = loaded("qwen2_vl")
    thin, fine = Generator(model, LETTERS).run([[user(picture(1, (900, 2)))], SIDE_BY_SIDE])
    assert "refused an image of 900 by 2" in str(thin.error)
    assert len(fine.value) == 8


def reads_text_but_refuses_images(model, reason):
    with pytest.raises(ModelError, match=f"cannot be given an image: .*{reason}"):
        model(SIDE_BY_SIDE, LETTERS)
    assert len(model("Hello", LETTERS)) == 8


def test_a_text_model_refuses_an_image(toy):
    reads_text_but_refuses_images(toy, "reads only text")


def test_a_model_without_its_processor_says_so(tmp_path):
    _, own, processor = loaded("llava")
    reads_text_but_refuses_images(
        models.transformers(own, tokenizer=processor.tokenizer), "given no processor"
    )
    own.save_pretrained(tmp_path)
    processor.tokenizer.save_pretrained(tmp_path)
    reads_text_but_refuses_images(models.transformers(tmp_path, "cpu"), "the processor of")


def test_a_model_that_takes_no_features_refuses_images():
    class OwnCode(transformers.LlavaForConditionalGeneration):
        def forward(self, input_ids, pixel_values=None, **others):
            return super().forward(input_ids, pixel_values, **others)

    _, own, processor = loaded("llava")
    model = models.transformers(OwnCode(own.config), tokenizer=processor)
    reads_text_but_refuses_images(model, "mm_encoder_outputs")


def test_a_model_whose_text_sees_a_later_image_fails_the_trial():
    def stirred(module, arguments, inputs):
        """The first image token of a pass is added to all of its tokens."""
        is_image = (embedded := inputs["inputs_embeds"]).abs().sum(-1) > 1000
        return arguments, {**inputs, "inputs_embeds": embedded + embedded[is_image][:1].sum(0)}

    own, processor = tiny_vision_model("llava")
    torch.nn.init.constant_(own.model.multi_modal_projector.linear_2.bias, 100)
    own.model.language_model.register_forward_pre_hook(stirred, with_kwargs=True)
    reads_text_but_refuses_images(models.transformers(own, tokenizer=processor), "off by")


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_model_that_is_loaded_by_name_sees_as_well(tmp_path, kind):
    """Its weights, the tower's too, are then in the layout of the native kernels."""
    own, processor = tiny_vision_model(kind)
    own.save_pretrained(tmp_path)
    backend = models.transformers(tmp_path, "cpu", tokenizer=processor).backend
    assert isinstance(backend, PackedBackend)
    messages = [user("Look:", picture(0), "What is it?")]
    tokens, media = placed(backend, messages)
    logits = backend.extend([Extension(backend.open(), tokens, 1, media)])
    torch.testing.assert_close(
        logits[0], own_logits(own, processor, messages)[-1], rtol=0, atol=2e-3
    )
