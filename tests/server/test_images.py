import base64
import io
import socket

import PIL.Image
import pytest

from formcast import models
from formcast.server import limits
from tests.backends.vision_models import picture, tiny_vision_model
from tests.server.serving import serving

CHAT = "chat/completions"
QUESTION = {"type": "predicate", "instructions": "It is red."}


@pytest.fixture(scope="module")
def seer():
    model, processor = tiny_vision_model("llava")
    return models.transformers(model, tokenizer=processor)


@pytest.fixture(scope="module")
def seeing(seer):
    with serving(seer) as served:
        yield served


def data_url(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def showing(*urls):
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}]


def as_input(url, *others):
    return [{"role": "user", "content": [{"type": "input_image", "image_url": url}, *others]}]


def test_each_route_shows_the_model_the_image(seeing, seer):
    texts, chances = set(), set()
    for url in map(data_url, [picture(1), picture(2)]):
        texts.add(text := seer(showing(url), max_tokens=12, temperature=0))
        body = seeing.ok(CHAT, messages=showing(url), max_tokens=12, temperature=0)
        assert body["choices"][0]["message"]["content"] == text
        items = as_input(url, {"type": "input_text", "text": "What?"})
        body = seeing.ok("responses", input=items, max_output_tokens=12, temperature=0)
        assert body["output"][0]["content"][0]["text"] == text
        [answer] = seeing.ok("decisions", input=as_input(url), questions=[QUESTION])["answers"]
        chances.add(answer["probability"])
    assert len(texts) == len(chances) == 2


def test_no_url_is_fetched_and_no_file_is_read(seeing, tmp_path):
    picture(1).save(path := tmp_path / "secret.png")
    with socket.create_server(("127.0.0.1", 0)) as trap:
        address = f"http://127.0.0.1:{trap.getsockname()[1]}/secret.png"
        for url in (address, str(path), path.as_uri()):
            for error in (
                seeing.refused(CHAT, messages=showing(url)),
                seeing.refused("responses", input=as_input(url)),
                seeing.refused("decisions", input=as_input(url), questions=[QUESTION]),
            ):
                assert "fetches no URL and reads no file" in error["message"]
            own_form = [{"role": "user", "content": [{"type": "image", "image": url}]}]
            seeing.refused(CHAT, messages=own_form)
            seeing.refused(CHAT, messages=showing(), json_schema={"$ref": url})
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_too_many_huge_or_damaged_images_are_refused(seeing):
    url = data_url(picture(1))
    for urls, words in [
        ([url] * (limits.MAX_IMAGES + 1), f"at most {limits.MAX_IMAGES}"),
        ([data_url(PIL.Image.new("1", (6000, 6000)))], f"{limits.MAX_PIXELS:,} pixels"),
        ([url[:90]], "damaged"),
        (["data:,text"], "base64"),
    ]:
        assert words in seeing.refused(CHAT, messages=showing(*urls))["message"]


def test_a_model_that_cannot_see_refuses_an_image(server):
    url = data_url(picture(1))
    assert "only text" in server.refused(CHAT, messages=showing(url), stream=True)["message"]
    error = server.refused("decisions", input=as_input(url), questions=[QUESTION])
    assert "only text" in error["message"]
