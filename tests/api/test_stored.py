"""Every release's pickles open and give the same answers, and new ones hold public data only."""

import copy
import enum
import io
import json
import pickle
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import stored
from helpers import SCORES, tree_schema

import jointwise as jw

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = {
    folder / name: answers
    for folder in sorted(FIXTURES.glob("pickles*"))
    for name, answers in json.loads((folder / "answers.json").read_text()).items()
}
PUBLIC = {"jointwise", "jointwise.dask", "jointwise.sklearn", "jointwise.torch"}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def near(value):
    if isinstance(value, dict):
        return {key: near(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(near, value))
    return pytest.approx(value, rel=1e-6, nan_ok=True) if isinstance(value, float) else value


class OnlyPublic(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("jointwise") or (module in PUBLIC and name in sys.modules[module].__all__)
        return super().find_class(module, name)


def again(value):
    return OnlyPublic(io.BytesIO(pickle.dumps(value))).load()


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_pickle_gives_its_answers_and_can_be_stored_again(path):
    opened = stored.load(path)
    twin = again(opened)
    assert stored.answers(path.stem, opened) == near(RELEASED[path])
    assert stored.answers(path.stem, twin) == near(RELEASED[path])


@pytest.mark.parametrize("name", ["decoder_from_file.pickle", "errors.pickle", "dask_function.pickle"])
def test_a_fresh_process_needs_no_import_first(name):
    program = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    subprocess.run([sys.executable, "-c", program, FIXTURES / "pickles1" / name], check=True)


class OnlyStandIns(pickle.Unpickler):
    def find_class(self, module, name):
        return (
            sys.modules[module].__getattr__(name)
            if module.startswith("jointwise")
            else super().find_class(module, name)
        )


@pytest.mark.parametrize("name", ["result_records", "result_arrays", "decoder_tree_two_stage"])
def test_old_pickles_need_no_live_private_class(name):
    path = FIXTURES / "pickles1" / f"{name}.pickle"
    assert stored.answers(name, OnlyStandIns(io.BytesIO(path.read_bytes())).load()) == near(RELEASED[path])


def test_new_pickles_name_only_public_classes_and_need_no_file(tmp_path):
    with chdir(shutil.copytree(FIXTURES, tmp_path / "copy") / "pickles1"):
        objects = stored.objects()
    shutil.rmtree(tmp_path / "copy")
    for name, each in objects.items():
        twin = again(each)
        assert stored.answers(name, twin) == near(stored.answers(name, each)), name


class Colour(enum.Enum):
    RED = 1


def test_a_schema_keeps_what_it_was_given_then():
    labels, rows = [Colour.RED, 2, None], [{"label": "2"}]
    schema = jw.Schema(decisions={"x": jw.Decision(labels=labels)}, tables={"t": rows}, rules=["x in t"])
    labels.clear(), rows.clear()
    assert again(schema).labels("x") == schema.labels("x") == ["Colour.RED", "2", "None"]
    assert jw.Decoder(again(schema)).decode({"x": [[0.8, 0.1, 0.1]]}).labels["x"] == ["2"]


class Named(jw.Decoder):
    def __init__(self, name):
        super().__init__(tree_schema(), weighting="raw")
        self._name = name


def test_what_a_user_or_a_subclass_added_is_kept():
    decoder = Named("first")
    decoder.note = "for the demo"
    for twin in (again(decoder), copy.deepcopy(decoder)):
        assert (type(twin), twin._name, twin.note, twin.weighting) == (Named, "first", "for the demo", "raw")
        assert twin.decode(SCORES).labels["leaf"] == ["oak"]


def test_a_newer_format_is_refused():
    state = tree_schema().__getstate__() | {"jointwise_format": 2}
    with pytest.raises(jw.InputError, match="upgrade jointwise"):
        jw.Schema.__new__(jw.Schema).__setstate__(state)
