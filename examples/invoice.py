"""A small model turns an invoice into a Pydantic object, and says how sure it is of each field.

Usage: python examples/invoice.py [MODEL]
"""

import sys
from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from formcast import Quote, Task, models


class Item(BaseModel):
    description: Quote
    quantity: int = Field(ge=1)
    unit_price: float = Field(ge=0)


class Invoice(BaseModel):
    """An invoice from a supplier."""

    vendor: Quote = Field(description="the company that sent it")
    number: Quote = Field(pattern=r"^[A-Z]{2}-[0-9]{4}$")
    issued: date
    items: list[Item] = Field(min_length=1, max_length=10)
    contact: Quote | None = Field(description="the person to write to")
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
    contact=None,
    status="paid",
)

TEXT = """Larkspur Garden Supply
Invoice LG-3082, issued 2025-04-17
6 x clay pot at $7.25
3 x bag of compost at $12.40
Status: overdue"""


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    extract = Task(models.transformers(name), Invoice, examples=[(EXAMPLE, EXAMPLE_ANSWER)])

    print(TEXT, end="\n\n")
    done = extract.run(TEXT, max_tokens=200)
    print(f"{done.value!r}\n")
    for pointer, field in (done.fields or {}).items():
        place = "" if field.span is None else "text[{}:{}]".format(*field.span)
        print(f"{pointer:22}{field.value!r:26}{field.confidence:4.0%} sure  {place}")


if __name__ == "__main__":
    main()
