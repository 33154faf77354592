from contextlib import closing
from random import Random

import pytest

from onward.engine.setup import prepare
from onward.store.database import StoreError, open_database, replacing

COLUMNS = ("id", "text", "bytes", "number")
PIECES = [*map(chr, range(1, 33)), *'\\"{},nubfrt\x7f\xff小😀', "\\\\", "\\u0001", "\\n", "NULL", "null", '","']


@pytest.fixture
def database(database_url):
    with closing(open_database(database_url)) as opened:
        prepare(opened)
        with opened.write() as db:
            db.script("CREATE TABLE t (id {int} PRIMARY KEY, text {key}, bytes {bytes}, number DOUBLE PRECISION);")
        yield opened


def random_rows(random, ids):
    def maybe(value):
        return None if random.random() < 0.2 else value

    def text():
        return "".join(random.choices(PIECES, k=random.randrange(5)))

    return [(n, maybe(text()), maybe(random.randbytes(random.randrange(3))), maybe(random.random())) for n in ids]


@pytest.mark.parametrize("pipelined", [False, True])
def test_any_text_and_bytes_are_stored_and_found_as_given(database, pipelined):
    random, stored = Random(0), {}
    for size in (1, 1, 1, 1, 2, 3, 500, 500):
        rows = random_rows(random, random.sample(range(-300, 300), size))
        stored |= {row[0]: row for row in rows}
        texts = [row[1] for row in rows if row[1] is not None]
        with database.write(pipelined=pipelined) as db:
            db.insert("t", COLUMNS, rows, replacing("id", COLUMNS))
            assert set(db.column("SELECT text FROM t WHERE text = ANY(?)", texts)) == set(texts)
    with database.read() as db:
        assert db.rows("SELECT * FROM t ORDER BY id") == sorted(stored.values())


@pytest.mark.parametrize("dialect", ["postgres"])
def test_a_nul_is_refused_rather_than_cut(database):
    with pytest.raises((StoreError, ValueError)), database.write(pipelined=True) as db:
        db.insert("t", COLUMNS, [(1, "a\0b", None, None), (2, "c", None, None)])
