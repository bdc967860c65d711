"""JSON pointers, such as "/items/0/name". In a slot's pointer, `*` stands for any index."""


def segment(key: str | int) -> str:
    """What a key or an index adds to a pointer."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def is_within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")


def keys_of(pointer: str) -> list[str]:
    return [key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]
