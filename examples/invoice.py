"""A small model learns to read invoices from 24 PDFs, is measured on 12 others, and reads one.

Usage: python examples/invoice.py [MODEL]

The PDFs are invented by `sample_invoices.py`, which needs reportlab.
"""

import json
import sys
import tempfile
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field
from sample_invoices import write_invoices

from formcast import Quote, Task, models, read_document


class Item(BaseModel):
    name: Quote = Field(description="what was sold")
    amount: float


class Invoice(BaseModel):
    """An invoice from a supplier."""

    seller: Quote = Field(description="the company that sent it")
    number: Quote
    issued: date
    items: list[Item]
    total: float = Field(description="the amount to pay, with tax")
    currency: Literal["EUR", "GBP", "USD"]


def sample_pairs(count: int, seed: int) -> list[tuple[str, dict]]:
    """The text of each PDF, and its right answer."""
    with tempfile.TemporaryDirectory() as root:
        write_invoices(Path(root, "invoices"), count, seed)
        rows = map(json.loads, Path(root, "invoices.jsonl").read_bytes().splitlines())
        return [(read_document(Path(root, row["file"])), row["answer"]) for row in rows]


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    examples, unseen = sample_pairs(24, seed=1), sample_pairs(12, seed=2)
    task = Task(models.transformers(name), Invoice, examples=examples).fit()
    print(task.evaluate(unseen), end="\n\n")

    text, _ = unseen[0]
    print(text, end="\n\n")
    for pointer, field in task.run(text).fields.items():
        source = "" if field.span is None else f"from {text[slice(*field.span)]!r}"
        print(f"{pointer:17}{field.value!r:26}{field.confidence:4.0%} sure  {source}")


if __name__ == "__main__":
    main()
