import ast
import json
import random
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from formcast import GrammarError, LimitError, limits
from formcast.syntax.ready import any_json, arithmetic, sql_select
from tests.syntax.helpers import check, walks

TABLES = {
    "users": ["id", "name", "age"],
    "orders": ["ID", "user_id", "total"],
    "order": ["group", 'a "b"', "größe"],
}


def test_any_json_takes_what_json_writes():
    value = {"a": [1, -2.5e-30, None, True, {}], "é\n😀": '"\\', "": [[]]}
    styles = [{}, {"indent": 4}, {"ensure_ascii": False}, {"separators": (",", ":")}]
    accept = [json.dumps(value, **style) for style in styles]
    check(any_json(), accept, ["", "[1,]", "01", "NaN", r'"\ud800"', "[" + " " * 65 + "]"])


def test_any_json_allows_only_json():
    for text in walks(any_json(), random.Random(0), 200):
        assert json.dumps(json.loads(text), ensure_ascii=False).encode()


def test_arithmetic_allows_only_expressions():
    check(arithmetic(), ["1", "(1 + 2.5)*-3/(4-0)"], ["", "1+", "(1", "01", "2**3"])
    for text in walks(arithmetic(), random.Random(0), 200):
        assert ast.parse(text, mode="eval")


def test_a_query_uses_only_the_columns_of_its_tables():
    accept = [
        "SELECT * FROM users;",
        "select distinct name, age + 1 from users where name like 'O''B%' order by age desc",
        "SELECT age, COUNT(*)\nFROM users\nGROUP BY age HAVING MAX(id) > 2 ORDER BY COUNT(*)",
        "SELECT name, SUM(total) FROM users JOIN orders ON users.id = user_id GROUP BY name",
        "SELECT name FROM users WHERE id IN (SELECT user_id FROM orders) LIMIT 5 OFFSET 5",
        'SELECT "group", "a ""b""" FROM "order" WHERE NOT ("größe" BETWEEN 1 AND 2 OR 1=1)',
    ]
    reject = [
        "SELECT total FROM users",
        "SELECT name FROM people",
        "SELECT id FROM users JOIN orders ON users.id = user_id",
        "SELECT name FROM users WHERE COUNT(*) > 1",
        "SELECT name FROM users; DROP TABLE users",
    ]
    check(sql_select(TABLES), accept, reject)


def test_sqlite_runs_every_query():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(
            '''CREATE TABLE users (id, name, age); CREATE TABLE orders (ID, user_id, total);
            CREATE TABLE "order" ("group", "a ""b""", größe);'''
        )
        for query in walks(sql_select(TABLES), random.Random(0), 150, budget=250):
            assert database.execute(query).description, query


def test_many_tables_give_up_joins_and_say_so():
    grammar = sql_select({f"t{number}": ["id", f"c{number}"] for number in range(100)})
    check(grammar, ["SELECT id, c99 FROM t99"], ["SELECT c98 FROM t99"])
    assert "no joins" in grammar.notes[0].message


@pytest.mark.parametrize("tables", [{}, ["a"], {"a": []}, {"a": "id"}, {"a": [1]}, {"": ["id"]}])
def test_bad_tables_are_refused(tables):
    with pytest.raises(GrammarError):
        sql_select(tables)


def test_too_many_tables_hit_a_limit():
    with pytest.raises(LimitError):
        sql_select({f"t{number}": ["id"] for number in range(limits.MAX_SQL_TABLES + 1)})


def test_the_example_runs_a_real_models_query(smol):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sql.py"))
    with closing(example["shop"]()) as database:
        query, rows = example["ask"](smol, database, "How many customers are there?")
        assert query.upper().startswith("SELECT")
        assert rows == database.execute(query).fetchall() != []
