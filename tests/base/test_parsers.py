"""Whatever a parser is given, it gives a result or one of our own errors. `fuzz/run.py` searches for longer."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seeds import SEEDS, WORDS
from targets import TARGETS, attempt

import jointwise as jw


@pytest.mark.parametrize(("name", "seed"), [(name, seed) for name, seeds in SEEDS.items() for seed in seeds])
def test_the_seeds_are_valid(name, seed):
    TARGETS[name](seed)


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=10 * settings().max_examples)
@given(data=st.data())
def test_a_damaged_input_gives_a_result_or_our_error(name, data):
    tokens = re.findall(r'"[^"\n]*"|\[[^][]*\]|[\w.]+|\W', data.draw(st.sampled_from(SEEDS[name])).decode())
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(tokens) - 1))
        tokens[at] = data.draw(st.sampled_from([*WORDS, *tokens, ""]))
    attempt(name, "".join(tokens).encode())


@pytest.mark.parametrize("text", ["`x`yz == 'a'", "_jointwise_z == 'a'", "_jointwise_78 == 'a'", "x + '_jointwise_7'"])
def test_names_that_look_like_escaped_ones(text):
    with pytest.raises(jw.SchemaError):
        TARGETS["rule"](text.encode())


@pytest.mark.parametrize(
    "text",
    [
        "open({path!r}, 'w')",
        "__import__('os').mkdir({path!r})",
        "(lambda: open({path!r}, 'w'))()",
        "[open({path!r}, 'w') for i in t]",
        "x.__class__.__init__.__globals__",
        "f'{{open({path!r}, chr(119))}}'",
        "x == 'a') or open({path!r}, 'w') or (x",
        "(y := open({path!r}, 'w'))",
    ],
)
@pytest.mark.parametrize("field", range(5))
def test_rule_text_never_runs(tmp_path, text, field):
    fields = ["x == 'a'", "", "", "", ""]
    fields[field] = "i in " * (field == 2) + text.format(path=str(tmp_path / "ran"))
    with pytest.raises(jw.SchemaError):
        TARGETS["rule"]("\n".join(fields).encode())
    assert not (tmp_path / "ran").exists()
