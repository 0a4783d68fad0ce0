import random

import pytest

from shunter.informers.objects import Document, decode_document, is_newer_or_same
from shunter.informers.store import Store
from shunter.informers.watching import LineSplitter


def owned(name, owner):
    return Document("default", name, name, "1", {"owner": owner})


@pytest.mark.parametrize("seed", range(10))
def test_an_index_always_agrees_with_a_scan(seed):
    chance = random.Random(seed)
    store = Store({"owner": lambda item: item.body["owner"]})
    for _ in range(300):
        name = chance.choice("abcdef")
        if (present := store.get("default", name)) and chance.random() < 0.3:
            store.remove(present)
        else:
            store.put(owned(name, chance.choice(["x", "y", "", None])))
        for owner in ("x", "y", ""):
            scanned = {item.name: item for item in store if item.body["owner"] == owner}
            assert {item.name: item for item in store.by_index("owner", owner)} == scanned


def test_an_index_function_that_raises_changes_nothing():
    store = Store({"owner": lambda item: item.body["owner"], "upper": lambda item: item.body["owner"].upper()})
    store.put(good := owned("a", "x"))
    with pytest.raises(AttributeError):
        store.put(owned("a", None))
    assert list(store) == list(store.by_index("owner", "x")) == [good]


@pytest.mark.parametrize(("first", "second", "newer"), [("10", "9", True), ("9", "10", False), ("7", "7", True)])
def test_resource_versions_compare_as_numbers(first, second, newer):
    assert is_newer_or_same(first, second) is newer


def test_a_document_sheds_its_managed_fields():
    document = decode_document(b'{"metadata": {"name": "n", "uid": "u", "resourceVersion": "3", "managedFields": []}}')
    assert document == Document("", "n", "u", "3", {"metadata": {"name": "n", "uid": "u", "resourceVersion": "3"}})


@pytest.mark.parametrize("size", [1, 2, 3, 5, 100])
def test_lines_come_out_whole_however_the_stream_is_cut(size):
    stream, splitter = b"one\ntwo\n\nthree\nunfinished", LineSplitter()
    lines = [line for start in range(0, len(stream), size) for line in splitter.feed(stream[start : start + size])]
    assert lines == [b"one", b"two", b"three"]
