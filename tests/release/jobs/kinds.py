"""Output types that the stored jobs name. Each is part of its job's hash."""

from typing import Literal

from pydantic import BaseModel, Field

from formcast import grammars


class Ticket(BaseModel):
    urgent: bool = False
    team: Literal["billing", "shipping"]


def route(team: Literal["billing", "shipping"], urgent: bool = False):
    """Hands a ticket to a team."""


COMPACT = grammars.json_schema(Ticket, whitespace="compact")
CALL = grammars.tools([route], choice="required", parallel=False)
CAREFUL = grammars.reasoning(Literal["yes", "no"], max_tokens=3)
CODE = grammars.regex("[A-Z]{2}") + "-" + grammars.choice(["1", "2"])


class Described(BaseModel):
    """A customer's message."""

    urgent: bool = Field(description="it needs an answer today")
    angry: bool = Field(description="the customer complains")
