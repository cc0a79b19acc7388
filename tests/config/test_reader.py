import random
from pathlib import Path

import pytest

from runner import Config, UserError
from runner.config.language import arith
from tests.tools import config_of

BASE = """
n: -2
name: cifar-10
word: imagenet
pick: wide
tail: [c, d]
sizes: {wide: 8, half: !arith $(.wide) // 2}
three: !arith 1 + 2
"""


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$(sizes.$(pick))", 8),
        ("$( sizes . half )", 4),
        ("$(sizes)", {"wide": 8, "half": 4}),
        ("$(tail.1)", "d"),
        ("x_$(n)_$(tail)", "x_-2_['c', 'd']"),
        ("$(1) costs ^(two)", "$(1) costs ^(two)"),
        ("!arith $(n)", -2),
        ("!arith $(n) ** 2", 4),
        ("!arith $(three) * $(sizes.$(pick))", 24),
        ("!arith $(word) == 'imagenet'", True),
        ("!arith 1 if $(name) == 'cifar-10' else 0", 1),
        ("!arith layer_$(pick) + '_$(word)'", "layer_wide_imagenet"),
        ("!arith '[a, b.c] + $(tail)'", ["a", "b.c", "c", "d"]),
        ("!arith 1 and 2", True),
        ("!arith 6 ^ 3", 5),
        ("!arith math.sqrt(len($(tail)) * 8)", 4.0),
        ("!arith round(2.567, ndigits=1)", 2.6),
        ("!arith >\n  1 +\n\n  2", 3),
    ],
)
def test_values(text, value):
    config = config_of(f"{BASE}it: {text}")
    assert config["it"] == config_of(config.to_yaml())["it"] == value


def test_references_are_read_late_and_only_when_needed():
    config = config_of("a: $(b)\nb: 1\nunused: $(nowhere)", "b=2")
    assert config["a"] == 2


DOUBLING = "".join(f"t{i}: $(t{i + 1})$(t{i + 1})\n" for i in range(40)) + "t40: x\n"
BRANCHING = "".join(f"t{i}: {{a: $(t{i + 1}), b: $(t{i + 1})}}\n" for i in range(40)) + "t40: x\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("it: $(sizes.wid)", r"given.yaml:9: .*'sizes' has no 'wid'. Did you mean 'wide'"),
        ("it: $(b)\nb: $(it)", "cycle: it -> b -> it"),
        ("it: {a: $(it)}", "cycle"),
        ("it: x$(sizes)", "holds a mapping"),
        ("it: !arith 1 / 0", "given.yaml:9: .*division by zero"),
        ("it: !arith 1 +", "no expression"),
        ("it: !arith open('x')", "may not call 'open'"),
        ("it: !arith (1).real", "no attributes"),
        ("it: !arith 9 ** 9 ** 9", "1,024 bits"),
        ("it: !arith '[[0] * 1000] * 10 ** 9'", "100,000 items"),
        ("it: !eval 1 + 1", "--allow-code"),
        ("it: !exec x = 1", "--allow-code"),
        pytest.param(DOUBLING + "it: $(t0)", "expand to more than", id="doubling"),
        pytest.param(BRANCHING + "it: $(t0)", "expand to more than", id="branching"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(UserError, match=message):
        config_of(BASE + text)["it"]


def test_code_runs_when_allowed():
    config = Config("n=2", "a=!eval 2 * $(n)", "b=!exec x = 5", allow_code=True)
    assert (config["a"], config["b"]) == (4, {"x": 5})


def test_a_python_name_needs_the_flag(cli, tiny):
    Path("mine.py").write_text("open('ran', 'w').close()\ndef twice(x): return 2 * x")
    line = "tiny.yaml model.layers.conv.activation_fn=mine.py:twice info"
    assert "--allow-code" in cli(line, status=2).err
    assert not Path("ran").exists()
    cli(f"--allow-code {line}")
    assert Path("ran").exists()


def _expression(rng, depth):
    if not depth:
        return str(rng.choice([1, 2, -3, 7, 0.5]))
    a, b, c = (_expression(rng, depth - 1) for _ in range(3))
    op = rng.choice(["+", "-", "*", "/", "//", "%", "<", "==", "!="])
    return rng.choice([f"({a} {op} {b})", f"({a} if {c} else {b})", f"max({a}, -{b})"])


def test_random_arithmetic_agrees_with_python():
    rng = random.Random(0)
    for _ in range(300):
        text = _expression(rng, 3)
        try:
            expected = eval(text)
        except ZeroDivisionError:
            with pytest.raises(ValueError, match=r"zero|modulo"):
                arith.evaluate(text)
        else:
            assert arith.evaluate(text) == expected, text
