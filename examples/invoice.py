"""A small model turns an invoice into a valid Pydantic object.

Usage: python examples/invoice.py [MODEL]
"""

import sys
from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from formcast import Generator, models


class Item(BaseModel):
    description: str = Field(max_length=60)
    quantity: int = Field(ge=1)
    unit_price: float = Field(ge=0)


class Invoice(BaseModel):
    vendor: str = Field(max_length=60)
    number: str = Field(pattern=r"^[A-Z]{2}-[0-9]{4}$")
    issued: date
    items: list[Item] = Field(min_length=1, max_length=10)
    status: Literal["paid", "open", "overdue"]


EXAMPLE = """Oakhill Print Shop
Invoice OP-0417, issued 2023-11-02
50 x poster at $1.20
2 x banner at $35.00
Status: paid"""

EXAMPLE_ANSWER = Invoice(
    vendor="Oakhill Print Shop",
    number="OP-0417",
    issued=date(2023, 11, 2),
    items=[
        Item(description="poster", quantity=50, unit_price=1.2),
        Item(description="banner", quantity=2, unit_price=35),
    ],
    status="paid",
)

TEXT = """Larkspur Garden Supply
Invoice LG-3082, issued 2025-04-17
6 x clay pot at $7.25
3 x bag of compost at $12.40
Status: overdue"""


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    extract = Generator(models.transformers(name), Invoice, temperature=0, max_tokens=200)
    messages = [
        {"role": "system", "content": "Extract each invoice as JSON."},
        {"role": "user", "content": EXAMPLE},
        {"role": "assistant", "content": EXAMPLE_ANSWER.model_dump_json()},
        {"role": "user", "content": TEXT},
    ]

    print(TEXT, end="\n\n")
    for chunk in extract.stream(messages):
        print(chunk, end="", flush=True)
    invoice, usage = chunk.completion.value, chunk.completion.usage
    print(f"\n\n{invoice!r}\n")
    print(f"{usage.output_tokens} tokens in {usage.forward_passes} forward passes")


if __name__ == "__main__":
    main()
