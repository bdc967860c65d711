"""Numbers and dates as a text spells them: `1.234,56`, `1 1/2`, `four`, `7. Mai 2014`.

The finders list every plausible reading, as candidates for a tagger or a model to choose among.
Mentions may overlap: "1 1/2" gives 1.5, 1 and 0.5. They come in order of position, longest first.

A spelling with one reading, such as 31/12/2020, is read that way whatever the conventions. One
with several, such as 04/06/2018 or 1.234, follows the conventions given, or else those that the
text shows. If nothing decides, its span comes once for each reading, the commoner first.
"""

from formcast.tasks.mentions.conventions import conventions_of_examples, conventions_of_text
from formcast.tasks.mentions.finders import find_dates, find_numbers
from formcast.tasks.mentions.readings import Conventions, Mention

__all__ = [
    "Conventions",
    "Mention",
    "conventions_of_examples",
    "conventions_of_text",
    "find_dates",
    "find_numbers",
]
