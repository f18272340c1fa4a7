import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.catalogue.settings import join_values, split_values
from workbench.records.config import Config
from workbench.records.errors import BadInput

SOURCE = """
from typing import Literal
def build(rows: int = 64, p: float = 0.1, fixed: bool = False, kind: Literal["cute", "triton"] = "cute", tag: str = ""):
    pass
"""
HEAD = 'experiment = "mine"\n'
CLEAN = HEAD + 'graph = "off"\nmethods = ["wall"]\n[params]\nrows = 8\nfixed = true\nkind = "triton"\ntag = "é"\n'


@pytest.fixture(autouse=True)
def _mine(write_experiment):
    write_experiment("mine", SOURCE)


def test_values_get_their_types_and_defaults_are_filled_in(lab):
    config = lab.catalogue.resolve("mine", sets=["rows=1e3", "fixed=Yes", "kind=TRITON", "tag=a=b"], graph="OFF")
    assert config.params == {"rows": 1000, "p": 0.1, "fixed": True, "kind": "triton", "tag": "a=b"}
    assert type(config.params["rows"]) is int
    assert config.graph == "off"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("row=1", "no parameter 'row'. Did you mean 'rows'"),
        ("rows=1.5", "rows must be a whole number"),
        ("rows=true", "rows must be a whole number"),
        ("p=nan", "p must be a finite number"),
        ("fixed=maybe", "fixed must be true or false"),
        ("kind=cuda", "kind must be one of cute, triton"),
        ("rows", "NAME=VALUE"),
    ],
)
def test_a_wrong_parameter_is_named(lab, text, cause):
    with pytest.raises(BadInput, match=cause):
        lab.catalogue.resolve("mine", sets=[text])


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("off", "Off").replace("triton", "Triton").replace('["wall"]', '"WALL"').encode(),
        CLEAN.replace("8", '"8"').replace("true", '"True"').encode(),
    ],
)
def test_a_config_as_people_save_it_equals_the_clean_one(lab, data):
    assert lab.catalogue.parse_config(data) == lab.catalogue.parse_config(CLEAN.encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no experiment"),
        ("experiment = ", "not valid TOML"),
        ('experimnet = "mine"', "Did you mean 'experiment'"),
        (HEAD + "method = []", "unknown key 'method'. Did you mean 'methods'"),
        (HEAD + 'methods = ["sundial"]', "one of cupti"),
        (HEAD + "timeout_s = 0", "timeout_s should be greater than 0"),
        (HEAD + "params = 3", "must be a table"),
        (HEAD + '[params]\ngraph = "off"', "above the first"),
        (HEAD + "[sweep]\nrows = []", "has no values"),
        (HEAD + f"[sweep]\nrows = {list(range(40))}\np = {list(range(40))}", "1,600 points, and the limit is 1,000"),
    ],
)
def test_a_wrong_config_gets_its_cause(lab, text, cause):
    with pytest.raises(BadInput, match=cause):
        lab.catalogue.parse_config(text.encode())


def test_a_file_may_name_a_path_beside_it_and_an_upload_may_not(lab, tmp_path):
    folder = tmp_path / "mes expériences"
    folder.mkdir()
    (folder / "local.py").write_text(SOURCE)
    (folder / "local.toml").write_text('experiment = "local.py"\n[sweep]\nrows = [1, "2"]\np = [0.5, 1]')
    config = lab.catalogue.resolve(folder / "local.toml", sets=["p=0"])
    assert config.experiment == str(folder / "local.py")
    assert [(point.params["rows"], point.params["p"]) for point in config.points()] == [(1, 0.0), (2, 0.0)]
    with pytest.raises(BadInput, match="no experiment"):
        lab.catalogue.parse_config(lab.catalogue.dump_config(config).encode())


def test_saving_never_overwrites_unasked(lab):
    first, second = lab.catalogue.resolve("mine"), lab.catalogue.resolve("mine", sets=["rows=2"])
    lab.catalogue.save_config("my first", first)
    with pytest.raises(BadInput, match="already"):
        lab.catalogue.save_config("my first", second)
    assert "my first" in lab.catalogue.configs()
    assert lab.catalogue.load_config("my first") == lab.catalogue.resolve("my first.toml") == first
    lab.catalogue.save_config("my first", second, overwrite=True)
    assert lab.catalogue.load_config("my first") == second


@pytest.mark.parametrize("name", ["", "../up", "/tmp/x", "a/b", ".hidden", "_hidden", "x" * 300])
def test_a_config_name_is_no_path(lab, name):
    with pytest.raises(BadInput, match="name"):
        lab.catalogue.save_config(name, lab.catalogue.resolve("mine"))


def test_every_shipped_experiment_and_config_resolves(lab):
    assert [each.problem for each in lab.catalogue.experiments() if each.problem] == []
    assert all(lab.catalogue.load_config(name).to_toml() for name in lab.catalogue.configs())


@given(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, allow_infinity=False), st.text())
def test_a_dumped_config_reads_back_the_same(lab, rows, p, tag):
    config = lab.catalogue.resolve("mine", params={"p": p, "tag": tag}, sweep={"rows": [rows]})
    assert lab.catalogue.parse_config(lab.catalogue.dump_config(config).encode()) == config


_TOML_VALUES = ['""', '"x"', "-1", "1e999", "nan", "9" * 5000, "true", "[]", "[[1]]", "{a=1}", "2020-01-01", "[" * 2000]


@given(
    st.one_of(
        st.builds(
            lambda at, junk: CLEAN.encode()[:at] + junk + CLEAN.encode()[at + 1 :], st.integers(0, 99), st.binary()
        ),
        st.builds(
            lambda key, value: f"{HEAD}{key} = {value}".encode(),
            st.sampled_from([*Config.model_fields, "params.rows", "params.p", "params.kind", "sweep.tag"]),
            st.sampled_from(_TOML_VALUES),
        ),
    )
)
def test_damage_gives_a_config_or_one_message(lab, data):
    try:
        assert lab.catalogue.parse_config(data).experiment == "mine"
    except BadInput as error:
        assert str(error).startswith("The config: ")


@given(st.lists(st.text()))
def test_listed_values_are_read_back_as_they_were_written(values):
    assert split_values(join_values(values)) == values
