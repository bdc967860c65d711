"""Invented invoices in several layouts, with their right answers. The same seed gives the same."""

import random
from datetime import date, timedelta

from pydantic import BaseModel, Field

from formcast import Quote

SELLERS = ["Oakhill Print Shop", "Larkspur Garden Supply", "Brandt & Sohn GmbH", "Nordlicht AG"]
SELLERS += ["Kestrel Tools", "Café Miró", "Holm Fisk AS", "Vega Office Ltd", "Pryce Dairy"]
OTHER_SELLERS = ["Juniper Cycle Works", "Adler Papier KG", "Tern Marine Ltd", "Osei Textiles"]
GOODS = ["clay pot", "poster", "bag of compost", "desk lamp", "steel hinge", "ink", "step ladder"]
GOODS += ["paper roll", "garden hose", "oak shelf", "wall clock", "paint brush"]
OTHER_GOODS = ["brake cable", "wool blanket", "rope", "glass jar", "tin of varnish", "saddle"]


class Item(BaseModel):
    name: Quote
    count: int
    price: float = Field(description="of one")


class Invoice(BaseModel):
    """An invoice from a supplier."""

    seller: Quote
    issued: date
    items: list[Item]
    total: float


def euros(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


def invoice(rng, *, is_new=False, rows=None):
    """With `is_new`, it has a seller and goods that no other has. Amounts have a decimal comma."""
    seller = rng.choice(OTHER_SELLERS if is_new else SELLERS)
    issued = date(2021, 1, 1) + timedelta(rng.randrange(1200))
    names = rng.choices(OTHER_GOODS if is_new else GOODS, k=rows or rng.randint(1, 4))
    items = [
        Item(name=name, count=rng.randint(2, 9), price=rng.randrange(150, 90_000) / 100)
        for name in names
    ]
    total = round(sum(item.count * item.price for item in items), 2)
    spelling = rng.choice(["%d.%m.%Y", "%d/%m/%Y", "%d %B %Y"])
    row = rng.choice(["{count} x {name} at {price}", "{name}\t{count}\t{price}"])
    lines = [
        seller,
        f"Invoice {rng.randrange(1000, 9999)}, issued {issued:{spelling}}",
        *(row.format(**vars(item) | {"price": euros(item.price)}) for item in items),
        f"Total EUR{euros(total)}",
        f"Please pay by {issued + timedelta(30):{spelling}}.",
    ]
    return "\n".join(lines), Invoice(seller=seller, issued=issued, items=items, total=total)


def invoices(count, seed=0, **settings):
    rng = random.Random(seed)
    return [invoice(rng, **settings) for _ in range(count)]
