"""Files as people save them, and files that are damaged, foreign or too large."""

import contextlib
import gzip
import json
import pickle
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.damage import damaged, mutated
from tests.formats.programs import SAMPLES, Program, counts, recording_of, summary_of
from workbench.analysis.summary import analyse
from workbench.analysis.timeline import Timeline
from workbench.formats import limits, streams
from workbench.formats.importing import read_file
from workbench.formats.json_array import ArrayReader
from workbench.lab import Lab
from workbench.records.errors import BadInput, ReadOnly

PROGRAM = Program("K M ( n K u ) C F F C G")
with PROGRAM.inside("step é"), PROGRAM.inside("train.py(3): step", python=True):
    PROGRAM.do("F F G")
TRACE, DATABASE = PROGRAM.chrome(), PROGRAM.nsight()
TEXT = json.dumps(PROGRAM.document(), indent=1, ensure_ascii=False)
COUNTS = (2, 4, 4, 2)


def with_args(extra):
    return TRACE.replace(b'"stream": 7', b'"stream": 7, ' + extra)


def quoted(value):
    if isinstance(value, dict | list):
        return {k: quoted(v) for k, v in value.items()} if isinstance(value, dict) else list(map(quoted, value))
    return str(value)


SAVED = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 with no mark": TEXT.encode("utf-16-be"),
    "gzipped UTF-16": gzip.compress(TEXT.encode("utf-16")),
    "one line": json.dumps(PROGRAM.document(), separators=",:").encode(),
    "metadata last": json.dumps(dict(reversed(PROGRAM.document().items()))).encode(),
    "numbers in quotes": json.dumps(quoted(PROGRAM.document())).encode(),
    "letter case": TRACE.replace(b'"kernel"', b'"KERNEL"').replace(b'"X"', b'"x"'),
    "infinity": with_args(b'"memory bandwidth (GB/s)": inf, "occupancy": NaN'),
    "a key with no value": with_args(b'"Process Group Description": , "rank": 0'),
    "a Windows path": with_args(b'"file": "C:\\Users\\me\\x.py"'),
    "a raw tab and Latin-1": with_args(b'"note": "caf\xe9\t"'),
}


@pytest.mark.parametrize("block_bytes", [streams.BLOCK_BYTES, 301])
@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_trace_saved_another_way_gives_the_same_result(monkeypatch, data, block_bytes):
    clean = summary_of(TRACE)
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)

    assert (summary_of(data), counts(clean)) == (clean, COUNTS)
    assert "step é" in recording_of(data).names


@pytest.mark.parametrize("data", [TRACE, DATABASE, gzip.compress(DATABASE)], ids=["json", "sqlite", "sqlite.gz"])
def test_the_content_decides_and_a_second_import_adds_nothing(lab, tmp_path, data):
    path = tmp_path / "mes traces" / "é #1 100%?.txt"
    path.parent.mkdir()
    path.write_bytes(data)

    (first,), (again,) = lab.exchange.import_file(path), lab.exchange.import_file(data, "../../renamed.csv")

    assert (counts(first.summary), again, lab.runs.count()) == (COUNTS, first, 1)
    assert list(path.parent.iterdir()) == [path]


def foreign_database():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(
            "CREATE VIEW StringIds AS WITH RECURSIVE r(id) AS (SELECT 1 UNION ALL SELECT id FROM r) SELECT id FROM r"
        )
        return database.serialize()


REFUSED = {
    "empty": (b"", "it is empty"),
    "blank": (b"\xef\xbb\xbf \r\n", "it is empty"),
    "no events": (b'{"traceEvents": []}', "holds no events"),
    "cut in the events": (TRACE[:2000], "cut short"),
    "cut in the metadata": (TRACE[:40], "cut short"),
    "cut at the end": (TRACE[:-1], "cut short"),
    "cut gzip": (gzip.compress(TRACE)[:-30], "cut short"),
    "cut database": (DATABASE[:-600], "cut short"),
    "two documents": (TRACE + TRACE, "not valid JSON: extra data"),
    "other JSON": (b'{"nested": {"traceEvents": [{}]}}', "no top-level `traceEvents`"),
    "other list": (b'[{"a": 1}]', "not a Chrome trace"),
    "list of numbers": (b"[1, 2]", "not a Chrome trace"),
    "no time": (TRACE.replace(b'"ts": 100', b'"ts": null'), "no time"),
    "other database": (foreign_database(), "not an export of Nsight Systems"),
    "pickle": (pickle.dumps({"segments": []}), "never opened"),
    "script": (b'"""Doc."""\nimport torch\n', "workbench run"),
    "config": (b'experiment = "a"\n', "workbench run"),
    "image": (b"\x89PNG\r\n\x1a\n", "no format that we know"),
    "other zip": (b"PK\x03\x04 and no more", "not a workbench bundle"),
    "report": (b"NVIDIA Tegra Profiler Report\0", "nsys export --type sqlite --output 'my file.sqlite' 'my file.bin'"),
    "nested": (with_args(b'"deep": ' + b"[" * 100_000 + b"]" * 100_000), "nested deeper than the limit"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_file_gets_one_message_with_its_cause_and_stores_nothing(lab, data, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        lab.exchange.import_file(data, "my file.bin")

    assert str(refusal.value).startswith("my file.bin")
    assert ("\n" in str(refusal.value), lab.runs.count()) == (False, 0)


@pytest.mark.parametrize(
    ("limit", "value", "data"),
    [
        ("MAX_UNPACKED_BYTES", 1000, gzip.compress(TRACE)),
        ("RATIO_APPLIES_FROM_BYTES", 0, gzip.compress(b"[" + b" " * 10**6)),
        ("MAX_EVENTS", 10, TRACE),
        ("MAX_EVENTS", 10, DATABASE),
        ("MAX_EVENT_BYTES", 5000, with_args(b'"long": "' + b"x" * 20_000 + b'"')),
    ],
    ids=["size", "ratio", "events", "rows", "one event"],
)
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, value, data):
    monkeypatch.setattr(limits, limit, value)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1000)

    with pytest.raises(BadInput, match="than the limit of"):
        read_file(data, "trace")


def test_a_read_only_lab_exports_and_does_not_import(lab, store_path):
    (run,) = lab.exchange.import_file(TRACE)

    with Lab(store_path, read_only=True) as reader:
        assert run.id.encode() in reader.exchange.export([run.id], "csv")
        with pytest.raises(ReadOnly):
            reader.exchange.import_file(DATABASE)


_TRICKY = st.text('{}[],:"\\ aé', max_size=12)
_VALUES = _TRICKY | st.lists(st.dictionaries(_TRICKY, _TRICKY, max_size=1), max_size=3)
_OBJECTS = st.lists(st.dictionaries(_TRICKY, _VALUES, max_size=3), max_size=6)


@given(_OBJECTS, _OBJECTS, st.integers(1, 60))
def test_batches_hold_the_same_items_wherever_the_blocks_end(items, others, block_bytes):
    document = {"before": [{"items": others}], "items": items, "after": others}
    data = json.dumps(document).encode()
    reader = ArrayReader((data[at : at + block_bytes] for at in range(0, len(data), block_bytes)), "items", dict)

    assert [item for batch in reader.batches() for item in batch] == items
    assert reader.rest == document | {"items": []}


def drawn_or_refused(data):
    """Any other exception fails the test, and so does a recording that cannot be judged or drawn."""
    try:
        recording = recording_of(data)
    except BadInput as error:
        return str(error).startswith("trace")
    Timeline(recording).opening()
    return analyse(recording).verdict != "sound"


@given(damaged(TRACE) | damaged((SAMPLES / "cute_dropped.json.gz").read_bytes()))
def test_damaged_json(data):
    assert drawn_or_refused(data)


@given(mutated(PROGRAM.document()))
def test_json_with_wrong_values(document):
    assert drawn_or_refused(json.dumps(document).encode())


@given(damaged(DATABASE))
def test_a_damaged_database(data):
    assert drawn_or_refused(data)


@given(st.data())
def test_a_database_with_wrong_values(data):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(DATABASE)
        columns = database.execute("SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c").fetchall()
        table, column = data.draw(st.sampled_from(columns))
        value = data.draw(st.sampled_from([None, -1, 0, 2**63 - 1, -(2**63), 1e300, "text", b"\xff"]))
        database.execute(
            f'UPDATE {table} SET "{column}" = ? WHERE rowid % ? = 0', (value, data.draw(st.integers(1, 3)))
        )
        database.commit()

        assert drawn_or_refused(database.serialize())
