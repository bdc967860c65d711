"""A real vision-language model reads drawn receipts."""

import pytest
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel

from formcast import models

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What are the shop's name and the total on this receipt? Answer in JSON."


class Receipt(BaseModel):
    shop: str
    total: float


def drawn(shop, item, total):
    paper = Image.new("RGB", (512, 384), "white")
    lines = f"{shop}\n\n{item}\n\nTOTAL  {total:.2f}"
    ImageDraw.Draw(paper).text((40, 40), lines, "black", ImageFont.load_default(48))
    return paper


def asking(picture, question=QUESTION):
    parts = [{"type": "image", "image": picture}, {"type": "text", "text": question}]
    return [{"role": "user", "content": parts}]


def test_two_receipts_are_read_in_turn_and_together_and_free_text_is_that_of_generate():
    # One tile an image, where the default is up to 17.
    processor = transformers.AutoProcessor.from_pretrained(NAME, do_image_splitting=False)
    own = transformers.AutoModelForImageTextToText.from_pretrained(NAME, dtype=torch.float32)
    model = models.transformers(own, tokenizer=processor, prepack=False, prefix_tokens=0)
    papers = [drawn("Corner Bakery", "Bread", 12.5), drawn("Green Market", "Apples", 47.2)]
    prompts, options = list(map(asking, papers)), {"temperature": 0, "max_tokens": 40}

    in_turn = [model(prompt, Receipt, **options) for prompt in prompts]
    read = [(receipt.shop, receipt.total) for receipt in in_turn]
    assert read == [("Corner Bakery", pytest.approx(12.5)), ("Green Market", pytest.approx(47.2))]
    assert model(prompts, Receipt, **options) == in_turn

    prompt = asking(papers[0], "Describe the image.")
    inputs = processor.apply_chat_template(
        prompt, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    [tokens] = own.generate(**inputs, do_sample=False, max_new_tokens=12)
    expected = processor.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    assert model(prompt, temperature=0, max_tokens=12) == expected
