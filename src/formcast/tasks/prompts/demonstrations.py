"""Worked examples of other tasks. They show a small model the pattern that it is to follow.

They are about everyday things of many kinds, so that they favour no task's labels or fields.
"""

from typing import Any, NamedTuple

LABELLED = {
    "the paper keeps getting stuck again": "printer jam",
    "Until when can I come in on Sundays?": "opening hours",
    "Lovely staff, and the room was spotless.": "praise",
    "i want to quit the gym for good": "cancel membership",
    "United scored twice in the last ten minutes to win the cup.": "sport",
    "how often should i water a fern": "plant care",
    "We have moved, so please send letters to the new flat": "change address",
    "what can i cook with leeks": "find recipe",
    "tell me whether i passed chemistry": "exam results",
    "The senate votes on the bill tomorrow.": "politics",
}
"""Texts with one label each. `ASKED` has yes-or-no questions, and `TAGGED` sets of labels."""

UNRELATED = [
    "The bridge will stay closed until the inspection is over.",
    "can you remind me what we agreed on",
    "Mix the paint well before you start.",
    "She played the violin as a child.",
    "Is there a lift in the building?",
    "the river rose two metres overnight",
    "I put the keys on the shelf by the door.",
    "why do leaves change colour",
    "The museum has bought three new drawings.",
    "ok, see you later",
    "Our neighbour is learning to sail.",
    "please read the second chapter again",
    "That was not what I expected!",
    "a blue wooden chair",
    "Most owls hunt at night.",
    "how far away is the moon",
]
"""Texts that are unlikely to have any of a task's labels. They give each label's baseline."""

ASKED = [
    ("Lovely staff, and the room was spotless.", "Is the writer pleased?", True),
    ("how often should i water a fern", "Is it about an animal?", False),
    ("The senate votes on the bill tomorrow.", "The text names a person.", False),
    ("the paper keeps getting stuck again", "Does it report a fault?", True),
    ("We have moved, so please send letters to the new flat", "Is it a threat?", False),
    ("United scored twice in the last ten minutes.", "The text is about sport.", True),
]

TAGGED = {
    "The soup was cold, and we waited an hour for it.": {
        "food": True,
        "price": False,
        "noise": False,
        "slow service": True,
    },
    "how often should i water a fern": {"pets": False, "plant care": True, "cooking": False},
    "Thanks, that is all.": {"repairs": False, "insurance": False},
    "The senate votes on the new stadium tomorrow.": {
        "sport": True,
        "politics": True,
        "science": False,
    },
}


class Detail(NamedTuple):
    name: str
    description: str
    quote: str | None


class Quoted(NamedTuple):
    about: str
    text: str
    details: list[Detail]


QUOTED = [
    Quoted(
        "An order in a shop.",
        "Please send two large blue mugs to Mrs Ito by courier",
        [
            Detail("colour", "the colour wanted", "blue"),
            Detail("price", "what it costs", None),
            Detail("recipient", "who gets it", "Mrs Ito"),
            Detail("quantity", "how many are wanted", "two"),
            Detail("street", "the street address", None),
            Detail("product", "the thing ordered", "mugs"),
        ],
    ),
    Quoted(
        "A job advertisement.",
        "we are hiring a senior data engineer at Northwind Labs, starting next spring",
        [
            Detail("salary", "the pay", None),
            Detail("employer", "the company's name", "Northwind Labs"),
            Detail("start", "when the work begins", "next spring"),
            Detail("contact", "the person to write to", None),
            Detail("job title", "the role", "senior data engineer"),
        ],
    ),
    Quoted(
        "A message to a garage.",
        "Thanks, that is all.",
        [Detail("vehicle", "the make of car", None), Detail("fault", "what is broken", None)],
    ),
    Quoted(
        "A note about a painting.",
        "Is The Night Watch by Rembrandt on show in room 12?",
        [
            Detail("room number", "the number of the room", "12"),
            Detail("material", "what it is made of, such as oil", None),
            Detail("painter", "who made it", "Rembrandt"),
            Detail("museum", "the museum's name", None),
            Detail("work", "the title of the painting", "The Night Watch"),
        ],
    ),
    Quoted(
        "A step in a recipe.",
        "then gently fry the onions for 5 minutes",
        [
            Detail("tool", "the pan or utensil", None),
            Detail("action", "the word for what is done, such as boil", "fry"),
            Detail("duration", "how long it takes", "5 minutes"),
            Detail("heat", "the oven setting", None),
            Detail("ingredient", "the food used", "onions"),
        ],
    ),
]


class Generated(NamedTuple):
    schema: dict[str, Any]
    text: str
    answer: Any


def _typed(kind: str | list[str], description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


def _record(description: str, required: int, **fields: Any) -> dict[str, Any]:
    """An object whose first `required` fields are required."""
    return _typed("object", description, properties=fields, required=list(fields)[:required])


GENERATED = [
    Generated(
        _record(
            "Order goods from the shop.",
            2,
            product=_typed("string", "The thing ordered."),
            quantity=_typed("integer", "How many are wanted."),
            colour=_typed("string", "The colour. Default is white."),
            gift_wrap=_typed("boolean", "Whether to wrap it."),
        ),
        "Please send me twelve coffee mugs, wrapped as a gift.",
        {"product": "coffee mugs", "quantity": 12, "gift_wrap": True},
    ),
    Generated(
        _record(
            "A report from a farm.",
            3,
            farmer=_typed("string", "Who runs the farm."),
            herds=_typed(
                "array",
                "Each kind of animal kept.",
                items=_record("", 2, animal=_typed("string", ""), count=_typed("integer", "")),
            ),
            phone=_typed(["string", "null"], "The farm's phone number."),
        ),
        "At Hill End, Joan Pryce keeps 1,200 sheep and 6 goats.",
        {
            "farmer": "Joan Pryce",
            "herds": [{"animal": "sheep", "count": 1200}, {"animal": "goats", "count": 6}],
            "phone": None,
        },
    ),
    Generated(
        _record(
            "Work out the paint needed for a wall.",
            2,
            height=_typed("number", "Height of the wall in metres."),
            width=_typed("number", "Width of the wall in metres."),
            coats=_typed("integer", "Number of coats."),
            unit=_typed("string", "The unit of the result."),
        ),
        "How much paint do I need for a wall that is 4.5 m wide and 3 m high?",
        {"height": 3, "width": 4.5},
    ),
    Generated(
        _record(
            "Find paintings in the collection.",
            2,
            painter=_typed("string", "The name of the painter."),
            subjects=_typed("array", "What the paintings show.", items={"type": "string"}),
            gallery=_typed("string", "Where they hang."),
            limit=_typed("integer", "The most results to give."),
        ),
        "Show me what Claude Monet painted of bridges and water lilies in the East Wing.",
        {
            "painter": "Claude Monet",
            "subjects": ["bridges", "water lilies"],
            "gallery": "East Wing",
        },
    ),
    Generated(
        _typed("array", "The vegetables that are named.", items={"type": "string"}),
        "Fry the onions in butter, and then add leeks and a little salt.",
        ["onions", "leeks"],
    ),
    Generated(_typed("integer", "How many goats are there?"), "We keep 20 sheep and six goats.", 6),
    Generated(
        _typed("array", "The rivers that are named.", items={"type": "string"}),
        "The senate votes on the bill tomorrow.",
        [],
    ),
]


NAMED = """\
[Marta Quill] joined [Harbour & Finch] in [Leeds] after two years at the [University of Tromsø].
The river flows past [Saint Aubin], [Kell] and [Port Maren] before it reaches the [North Sea].
Her second novel, [A House of Salt], won the [Lindqvist Prize for Fiction] in 1998.
Yesterday [Dr. Okoye] told the [Ministry of Health] that the trial would end in March.
He later coached [FC Aldergrove] and the [Danish] national team.
We compared [Gradient Forest] with [LinearBoost] on the [Open Streets] data set.
In 1871 the [Treaty of Valmont] ended the [War of the Three Ports].
Please send the invoice to [Tomasz Wren] at [Bluefield Logistics Ltd].
Although it rained all day, nobody left early.
Its best known songs include [Over the Wire], [Don't Wait for Me] and [Lantern].
[Brazil], [South Africa] and the [United States] voted against the motion.
The [Green Alliance] ([GA]) lost four seats to the [People's Union Party].
[Ito]'s team found the enzyme in samples from [Lake Turkana].
After the [Second Coast War], [General Amara Diallo] retired to [Nice], [France].
This model replaces the [Vega 300], which [Norvik] stopped making last year.
Critics such as [J. R. Hale] and [Anne-Marie de Vries] called the film "[Winter Orchard]" a triumph.
The station lies on the [Eastern Main Line], 12 km north of [Castle Morby].
Results were mixed. Some patients improved, while others did not.
[Lucía Ferrer Campos] (born 3 June 1974) is a [Spanish] architect who lives in [New York City].
The company was bought by [KMT Group], a rival of [Ansel Brothers] and [Oro].
During the [2004 Summer Games] she beat [Mei Lin] of [China] in the final.
Many [Italian] and [Greek] families settled in [West Harlow] in the 1950s.
The [National Museum of Modern Art] showed it together with [The Blue Door].
[Kepler] and [Galileo] both wrote about [Jupiter] and its moons.
On Monday the [Supreme Court] heard an appeal by the [Bank of Westland].
They toured with [The Paper Kites of Oslo], [Marlow] and [Sister June].
However, the president said that the council had not been told.
It runs on [Linux] and [Windows], and is written in [Python].
[Halden] is a village in the [Upper Rhine] district of [Germany].
His father, [Sir Edmund Pryce], served in the [Royal Navy] under [Queen Victoria].
"""
"""Invented sentences on many subjects, with each name in brackets. They teach what a name is."""
