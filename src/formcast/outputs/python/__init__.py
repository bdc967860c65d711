"""Python types as output types, by way of pydantic.

`annotations` is the way in. It asks `exact_schema` for a JSON Schema that allows only what the
type's validators accept, and uses those validators to turn the output into an instance.
"""
