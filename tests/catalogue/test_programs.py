"""Plain programs in the catalogue, and configs that name one."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.lab import Lab
from workbench.records.config import ProgramConfig
from workbench.records.errors import BadInput

SHIPPED = "programs/two_workers"


@pytest.mark.parametrize(
    ("source", "is_program"),
    [
        ("import torch\nprint(torch.ones(1))", True),
        ("for step in range(3):\n    pass", True),
        ("def main(): ...\nif __name__ == '__main__':\n    raise SystemExit(main())", True),
        ("def build(config): ...\nif __name__ == '__main__':\n    build(None)", True),
        ("def build(): ...\nif __name__ == '__main__':\n    build()", False),
        ("seed(0)\ndef build(rows): ...", False),
        ('"""A helper."""\nWIDTH = max(1, 2)\ndef make(): ...', False),
    ],
)
def test_a_file_is_a_program_if_it_acts_and_is_no_experiment(lab, write_experiment, source, is_program):
    write_experiment("mine", source)

    assert ("mine" in [each.name for each in lab.catalogue.programs()]) == is_program
    assert ("mine" in [each.name for each in lab.catalogue.experiments()]) != is_program


def test_run_as_an_experiment_a_program_is_pointed_to_watch(lab):
    with pytest.raises(BadInput, match=r"workbench watch .*two_workers\.py"):
        lab.catalogue.resolve(SHIPPED)


@given(st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8"))), st.booleans())
def test_a_config_reads_back_the_same_as_typed_and_as_saved(lab, arguments, verify):
    config = lab.catalogue.resolve_program(SHIPPED, shlex.join(arguments), verify=verify)

    assert config == ProgramConfig(program=SHIPPED, arguments=arguments, verify=verify)
    assert lab.catalogue.parse_config(lab.catalogue.dump_config(config).encode()) == config


def test_a_file_on_disk_may_name_a_path_and_an_upload_may_not(lab, tmp_path):
    (tmp_path / "train.py").write_text("print()")
    (path := tmp_path / "train.toml").write_text('program = "train.py"\narguments = ["--steps", 20]\nverify = "Yes"')

    config = lab.catalogue.named_program(path)

    assert config == ProgramConfig(program=str(tmp_path / "train.py"), arguments=("--steps", "20"), verify=True)
    with pytest.raises(BadInput, match="in the catalogue"):
        lab.catalogue.parse_config(lab.catalogue.dump_config(config).encode())
    with Lab(catalogue_only=True) as served:
        for use in (served.jobs.submit_program, lambda config: served.catalogue.save_config("mine", config)):
            with pytest.raises(BadInput, match="not in the catalogue"):
                use(config)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f'program = "{SHIPPED}"\nverfy = true', "Did you mean 'verify'"),
        (f'programm = "{SHIPPED}"', "Did you mean 'program'"),
        (f'program = "{SHIPPED}"\nexperiment = "models/mlp"', "has no key 'experiment'"),
        (f'program = "{SHIPPED}"\narguments = [true]', "a list of texts"),
        (f'program = "{SHIPPED}"\narguments = "it\'s"', "no closing quotation"),
        (f'program = "{SHIPPED}"\narguments = ["\\u0000"]', "no command line can"),
        ('program = "flashinfer/solutions/triton_split"', "not a Python program"),
        ('program = ["python", "-c"]', "must be a name"),
        ("verify = true", "names no program"),
    ],
)
def test_a_config_at_fault_is_told_why(lab, text, said):
    with pytest.raises(BadInput, match=said):
        lab.catalogue.parse_config(text.encode())
