import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.lab import Param
from workbench.records.errors import BadInput


def test_parameters_are_read_without_running_the_file(lab, write_experiment):
    write_experiment(
        "mine/rich",
        '''
        """What to look for."""
        from typing import Literal
        raise SystemExit("this must not run")
        BLOCK = 1 << 10
        Reduce = Literal["cute", "triton"]

        def build(rows: int = 4 * BLOCK, p: float = 1, shift=-2, *, fixed: bool = False, reduce: Reduce = "cute",
                  width: Literal[64, 128] = 64, limit: int | None = None, dtype=torch.half, cap: float = float("inf")):
            pass
        ''',
    )
    experiment = lab.catalogue.experiment("mine/rich")
    assert (experiment.description, experiment.problem) == ("What to look for.", None)
    assert experiment.params == [
        Param("rows", int, 4096),
        Param("p", float, 1.0),
        Param("shift", int, -2),
        Param("fixed", bool, False),
        Param("reduce", str, "cute", ("cute", "triton")),
        Param("width", int, 64, (64, 128)),
        Param("limit", int, None),
        Param("cap", float, None),
    ]
    assert "limit" not in lab.catalogue.resolve("mine/rich").params


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\ndef build(:\n", "broken.py:2: syntax error"),
        ("def make():\n    build = 1\n", "no function `build`"),
        ("def build(rows): pass", "'rows' of `build` (line 1) needs a default"),
        ("def build(rows: int = 'many'): pass", "rows must be a whole number"),
        ("def build(): pass\0", "not UTF-8"),
    ],
)
def test_a_broken_file_is_listed_with_its_problem_and_cannot_be_run(lab, write_experiment, source, cause):
    path = write_experiment("broken", source)
    write_experiment("fine", "def build(): pass")
    listed = {each.name: each for each in lab.catalogue.experiments()}
    assert listed["fine"].problem is None
    assert cause in listed["broken"].problem
    with pytest.raises(BadInput) as caught:
        lab.catalogue.resolve("broken")
    assert str(path) in str(caught.value)


def test_an_imported_build_is_accepted(lab, write_experiment):
    write_experiment("thin", "from elsewhere import make as build")
    assert lab.catalogue.resolve("thin").params == {}


def test_a_name_never_reaches_outside_the_catalogue(lab, write_experiment, tmp_path):
    write_experiment("mine/softmax_two", "def build(): pass")
    (tmp_path / "outside.py").write_text("def build(): pass")
    for name in ("../outside", str(tmp_path / "outside"), str(tmp_path / "outside.py")):
        with pytest.raises(BadInput, match="no experiment"):
            lab.catalogue.experiment(name)
    with pytest.raises(BadInput, match="Did you mean 'mine/softmax_two'"):
        lab.catalogue.experiment("softmax_two")


def test_a_path_into_the_catalogue_gets_its_catalogue_name(lab, write_experiment):
    assert lab.catalogue.resolve(write_experiment("mine/a", "def build(): pass")).experiment == "mine/a"


_EXPRESSIONS = st.recursive(
    st.sampled_from(["0", "-1", "9", "64", "0.5", "1e308", "'s'", "True", "None", "N", "b''", "1j"]),
    lambda inner: st.tuples(inner, st.sampled_from(["+", "*", "/", "//", "**", "<<", "%"]), inner).map(
        lambda parts: f"({' '.join(parts)})"
    ),
)


@given(_EXPRESSIONS)
def test_a_default_that_is_read_is_the_one_python_computes(lab, write_experiment, expression):
    write_experiment("any", f"N = 3\ndef build(x={expression}): pass")
    experiment = lab.catalogue.experiment("any")
    assert experiment.problem is None
    assert all(param.default == eval(expression, {"N": 3}) for param in experiment.params)
