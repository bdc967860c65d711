"""A small model answers a question with SQL that names only real tables and columns."""

import sqlite3
import sys
from contextlib import closing

from formcast import grammars, models


def shop():
    database = sqlite3.connect(":memory:")
    database.executescript("""
        CREATE TABLE customers (id, name, city);
        INSERT INTO customers VALUES (1, 'Ada', 'London'), (2, 'Bo', 'Oslo'), (3, 'Cy', 'Oslo');
        CREATE TABLE orders (id, customer_id, total);
        INSERT INTO orders VALUES (1, 1, 25.0), (2, 3, 80.5), (3, 3, 12.0);
    """)
    return database


def ask(model, database, question):
    """The model's query for the question, and the rows that it gives."""
    tables = {}
    for table, column in database.execute(
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    ):
        tables.setdefault(table, []).append(column)
    layout = "\n".join(f"{table}({', '.join(columns)})" for table, columns in tables.items())
    messages = [
        {"role": "system", "content": f"Answer with one SQL query over these tables:\n{layout}"},
        {"role": "user", "content": "What is the largest order?"},
        {"role": "assistant", "content": "SELECT MAX(total) FROM orders;"},
        {"role": "user", "content": question},
    ]
    query = model(messages, grammars.sql_select(tables), max_tokens=48, temperature=0)
    return query, database.execute(query).fetchall()


if __name__ == "__main__":
    model = models.transformers("HuggingFaceTB/SmolLM2-135M-Instruct")
    question = " ".join(sys.argv[1:]) or "What are the names of the customers in the city Oslo?"
    with closing(shop()) as database:
        query, rows = ask(model, database, question)
    print(query, *rows, sep="\n")
