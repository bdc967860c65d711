"""From a JSON Schema to a `Grammar`: read, combine, lower, and check that something is left."""

from collections.abc import Callable, Mapping
from typing import Any

from formcast.errors import GrammarError, OptionError
from formcast.ir import Grammar, Reader
from formcast.ir.nodes import Concat
from formcast.schema import emptiness
from formcast.schema.algebra import Algebra
from formcast.schema.keywords import SchemaParser
from formcast.schema.lower import Lowering, Options, Order
from formcast.schema.spelling import punctuation
from formcast.schema.strings import NotRegular
from formcast.schema.terms import pointer
from formcast.schema.work import too_deep

_TEXT = Reader()
_SETUP_STEPS = 300
"""The fixed cost of any schema, in steps, which is not counted piece by piece."""
_KEY_ORDERS: dict[str, Order] = {"required": "required", "declared": True, "any": False}


def compile_schema(
    schema: dict[str, Any] | bool,
    *,
    whitespace: str = "flexible",
    extra_keys: bool = False,
    key_order: str = "required",
    resources: Mapping[str, Any] | None = None,
    whitespace_pattern: str | None = None,
    reader: Reader = _TEXT,
    spend: Callable[[int], None] | None = None,
) -> Grammar:
    """The JSON texts that are valid under `schema`, which is of draft 4 to 2020-12.

    Where only some of the valid values can be generated, the grammar's `notes` say so. Raises
    `GrammarError` for a schema that is ill-formed, unsatisfiable or cannot be enforced, and
    `LimitError` for one that is too large. `spend` is called with the steps taken, so that a Lark
    grammar with many `%json` schemas can limit them together.
    """
    marks = punctuation(whitespace, whitespace_pattern)
    if not isinstance(key_order, str) or key_order not in _KEY_ORDERS:
        raise OptionError(f"key_order={key_order!r}: give 'required', 'declared' or 'any'")
    if not isinstance(extra_keys, bool):
        raise OptionError(f"extra_keys={extra_keys!r}: give True or False")
    if resources is not None and not (
        isinstance(resources, Mapping) and all(isinstance(uri, str) for uri in resources)
    ):
        raise OptionError("resources: give a dict from each document's URI to its schema")

    algebra = Algebra()
    parser = SchemaParser(schema, resources or {}, algebra)
    try:
        return _grammar(parser, Options(marks, extra_keys, _KEY_ORDERS[key_order]), reader)
    except UnicodeEncodeError as error:
        raise GrammarError(
            f"{pointer(algebra.place)}: {error.object[:60]!a} holds a lone surrogate, which is "
            "not text. Remove it."
        ) from None
    except NotRegular:
        raise GrammarError(
            f"{pointer(algebra.place)}: a grammar that is recursive or holds JSON objects cannot "
            "be a key, or stand beside a length, a pattern or an enum. Put those in the grammar."
        ) from None
    except RecursionError:
        # Nesting is counted, but the caller may have used much of the stack already.
        raise too_deep(algebra.place) from None
    finally:
        parser.forget()
        if spend is not None:
            spend(algebra.steps + _SETUP_STEPS)


def _grammar(parser: SchemaParser, options: Options, reader: Reader) -> Grammar:
    lowering = Lowering(parser, options)
    node = lowering.root()
    if (margin := options.punctuation.margin) is not None:
        node = Concat((margin, node, margin))
    grammar = Grammar(node, tuple(lowering.notes), reader)
    if not grammar.is_empty():
        return grammar
    if options.extra_keys:
        raise emptiness.unsatisfiable(grammar, parser.root(), lowering)
    # Perhaps every valid value needs a key that the schema does not list, so allow such keys.
    return _grammar(parser, options._replace(extra_keys=True), reader)
