"""Seeded random texts in the benchmark's languages."""

import random

TABLES = {
    "customers": ["id", "name", "city", "country", "signup_date"],
    "orders": ["id", "customer_id", "total", "status", "created_at"],
    "products": ["id", "title", "price", "stock"],
}
WORDS = ["count", "index", "total", "buffer", "node", "value", "left", "size", "result", "user"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def one(self, *options):
        """One of the options; a function stands for what it returns."""
        picked = self.random.choice(options)
        return picked() if callable(picked) else picked

    def some(self, write, separator, most):
        return separator.join(write() for _ in range(self.random.randint(1, most)))

    def name(self):
        return self.some(lambda: self.one(*WORDS), "_", 2)

    def number(self):
        return str(self.random.randrange(10 ** self.random.randint(1, 4)))

    def phrase(self):
        return self.some(lambda: self.one(*WORDS, "of the", "is not"), " ", 5)

    def query(self):
        """Fits both sql.lark and `sql_select(TABLES)`."""
        table = self.one(*TABLES)

        def column():
            return self.one("", "", f"{table}.") + self.one(*TABLES[table])

        def value():
            return self.one(column, column, lambda: f"({column()} + {self.number()}) * {column()}")

        def test(depth=2):
            other = self.one(*TABLES)
            simple = [
                lambda: f"{value()} {self.one('=', '<', '>=', '<>')} {self.number()}",
                lambda: f"{column()} LIKE '{self.phrase()}%'",
                lambda: f"{column()} IS NOT NULL",
                lambda: f"{column()} IN (SELECT {self.one(*TABLES[other])} FROM {other})",
            ]
            nested = [lambda: f"({test(depth - 1)} OR {test(depth - 1)})"] * 2 if depth else []
            return self.one(*simple, *nested)

        results = self.some(lambda: self.one(value, "count(*)", f"max({value()})"), ", ", 4)
        return (
            f"SELECT {results}\nFROM {table}\nWHERE {self.some(test, ' AND ', 3)}"
            + self.one("", f"\nGROUP BY {column()} HAVING count(*) > {self.number()}")
            + self.one("", f"\nORDER BY {column()} DESC LIMIT {self.number()}")
            + ";"
        )

    def expression(self, depth=3):
        def inner():
            return self.expression(depth - 1)

        leaves = [self.name, self.name, self.number]
        nested = [
            lambda: f"{inner()} {self.one('+', '-', '*', '<', '==', '&&', '||')} {inner()}",
            lambda: f"({inner()} {self.one('+', '/', '%')} {inner()})",
            lambda: f"{self.name()}({self.some(inner, ', ', 3)})",
            lambda: f"{self.name()}[{inner()}]->{self.name()}",
        ]
        return self.one(*leaves, *(nested if depth else []))

    def block(self, indent=""):
        inside = indent + "    "
        value, name = self.expression, self.name
        simple = [
            lambda: f"{self.one('int', 'double', 'const char *')} {name()} = {value()};",
            lambda: f"{name()} {self.one('=', '+=')} {value()};",
            lambda: f'printf("{self.phrase()}: %d\\n", {value()});',
            lambda: f"// {self.phrase()}\n{inside}return {value()};",
        ]
        nested = [
            lambda: f"if ({value()}) {self.block(inside)} else {self.block(inside)}",
            lambda: f"for (int i = 0; i < {name()}; i += 1) {self.block(inside)}",
        ]
        options = simple + (nested if len(indent) < 12 else [])
        return "{\n" + self.some(lambda: f"{inside}{self.one(*options)}\n", "", 4) + indent + "}"

    def function(self):
        parameters = self.some(lambda: f"{self.one('int', 'char *')} {self.name()}", ", ", 3)
        return f"{self.one('int', 'void')} {self.name()}({parameters}) {self.block()}\n\n"
