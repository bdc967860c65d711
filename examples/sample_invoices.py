"""Writes invented invoices as PDFs, with their right answers, for docs/walkthrough.md.

pip install reportlab
python examples/sample_invoices.py demo

demo/invoice.json     the JSON Schema of an answer
demo/inbox/           24 invoices to work on
demo/inbox.jsonl      their right answers
demo/later/           12 more, to test on
demo/later.jsonl      their right answers
"""

import json
import random
import sys
from datetime import date, timedelta
from pathlib import Path

from reportlab.pdfgen.canvas import Canvas


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def quote(description):
    return {"type": "string", "x-quote": True, "description": description}


SCHEMA = {"description": "An invoice."} | record(
    seller=quote("the company that sent the invoice"),
    number=quote("the invoice's own number"),
    issued={"type": "string", "format": "date", "description": "the day it was issued"},
    items={
        "type": "array",
        "maxItems": 8,
        "items": record(name=quote("what was sold"), amount={"type": "number"}),
    },
    total={"type": "number", "description": "the amount to pay, with tax"},
    currency={"enum": ["EUR", "GBP", "USD"]},
)

NAMES = [
    "Alder",
    "Brook",
    "Corvid",
    "Dunmore",
    "Elmwick",
    "Fenn",
    "Garnet",
    "Holm",
    "Ivory",
    "Juno",
]
TRADES = ["Supplies Ltd", "& Daughters", "Trading GmbH", "Works Inc.", "Wholesale", "Office Co."]
GOODS = [
    "Copy paper A4", "Desk lamp", "Toner, black", "Oak shelf", "Cable ties", "Coffee beans",
    "Window cleaning", "Label printer", "Packing tape", "Safety gloves", "Door mat", "Delivery",
]  # fmt: skip
SIGNS = {"EUR": "€", "GBP": "£", "USD": "$"}


def invent(rng):
    """An invoice's right answer."""
    items = [
        {"name": name, "amount": rng.randrange(400, 60_000) / 100}
        for name in rng.sample(GOODS, rng.randint(1, 3))
    ]
    return {
        "seller": f"{rng.choice(NAMES)} {rng.choice(TRADES)}",
        "number": rng.choice(["INV-{}", "{}", "R{}/24"]).format(rng.randrange(1000, 99_999)),
        "issued": str(date(2024, 1, 1) + timedelta(rng.randrange(365))),
        "items": items,
        "total": round(1.2 * sum(item["amount"] for item in items), 2),
        "currency": rng.choice(list(SIGNS)),
    }


def lay_out(answer, rng):
    """The invoice's lines, each a list of cells, in one of many house styles."""
    currency, total = answer["currency"], answer["total"]
    money = rng.choice([SIGNS[currency] + "{:,.2f}", "{:.2f} " + currency]).format
    day_format = rng.choice(["%d %B %Y", "%b %d, %Y", "%Y-%m-%d"])
    issued = date.fromisoformat(answer["issued"])
    due = issued + timedelta(rng.choice([14, 30]))
    details = [
        [rng.choice(["Invoice no.", "Invoice #", "Our reference"]), answer["number"]],
        [rng.choice(["Date", "Issued", "Invoice date"]), issued.strftime(day_format)],
        [rng.choice(["Due", "Pay by"]), due.strftime(day_format)],
        [rng.choice(["Your order", "Account"]), str(rng.randrange(1000, 99_999))],
    ]
    rng.shuffle(details)
    buyer = [f"{rng.choice(['Bill to:', 'Customer:'])} {rng.choice(NAMES)} Studio"]
    net = sum(item["amount"] for item in answer["items"])
    table = [
        [rng.choice(["Item", "Description"]), "Qty", "Amount"],
        *([it["name"], str(rng.randint(1, 9)), money(it["amount"])] for it in answer["items"]),
        [rng.choice(["Subtotal", "Net"]), "", money(net)],
        [rng.choice(["VAT 20%", "Tax"]), "", money(total - net)],
        [rng.choice(["Total", "Amount due", "To pay"]), "", money(total)],
    ]
    if rng.random() < 0.7:
        return [[answer["seller"]], ["INVOICE"], buyer, [], *details, [], *table]
    return [["INVOICE"], buyer, [], *details, [], *table, [], [f"Payable to {answer['seller']}"]]


def draw(path, lines, rng):
    canvas = Canvas(str(path), invariant=True)
    canvas.setFont(rng.choice(["Helvetica", "Times-Roman", "Courier"]), rng.choice([10, 11, 12]))
    for row, cells in enumerate(lines):
        for left, cell in zip((70, 260, 400), cells, strict=False):
            canvas.drawString(left, 770 - 17 * row, cell)
    canvas.save()


def write_invoices(folder, count, seed):
    """Fills `folder`, and writes the answers beside it, in the form that --examples reads."""
    rng = random.Random(seed)
    folder.mkdir(parents=True)
    with folder.with_suffix(".jsonl").open("x", encoding="utf-8") as answers:
        for number in range(1, count + 1):
            answer, name = invent(rng), f"{number:02}.pdf"
            draw(folder / name, lay_out(answer, rng), rng)
            print(json.dumps({"file": f"{folder.name}/{name}", "answer": answer}), file=answers)


def main(root):
    if root.exists():
        sys.exit(f"{root} exists: name a new folder")
    write_invoices(root / "inbox", 24, seed=1)
    write_invoices(root / "later", 12, seed=2)
    (root / "invoice.json").write_text(json.dumps(SCHEMA, indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
