import pytest

from search_space.errors import InputError, WorkloadError
from search_space.ir.printing import Printer
from search_space.notation import parse
from tests.support import SUITE

MATMUL = "A: f32[4, 5]\nB: f32[5, 6]\nC: f32[4, 6]\nC[i, j] = sum(A[i, k] * B[k, j])\n"
VECTORS = "X: f32[8]\nM: f32[8, 8]\nY: f32[8]\n"


def names(tensors):
    return [tensor.name for tensor in tensors]


def test_roles_follow_from_assignments():
    parsed = parse(
        "Z: f32[4]; X: f32[4]; T: f32[4]; w: const[f32]; Y: f32[4]\n"
        "T[i] = X[i] * w; Y[i] += T[i]; Z[i] = T[i]"
    )
    assert names(parsed.inputs) == ["X", "w"]
    assert names(parsed.outputs) == ["Z", "Y"]
    assert names(parsed.updated) == ["Y"]


@pytest.mark.parametrize("path", SUITE, ids=lambda path: path.stem)
def test_a_printed_workload_is_the_same_workload(path):
    parsed, printer = parse(path.read_text()), Printer()
    lines = [printer.declaration(t) for t in parsed.tensors]
    assert (
        parse("\n".join(lines + [s.format(printer) for s in parsed.statements])).key == parsed.key
    )


@pytest.mark.parametrize(
    "text",
    [
        "x:f32[4,5];y:f32[5,6];z:f32[4,6];z[a,b]=sum(x[a,c]*y[c,b]) # renamed",
        MATMUL.replace("A", "größe").replace("B", "int").replace("C", "main"),
        "\ufeff" + MATMUL.replace("\n", "\r\n"),
        MATMUL.replace("\n", "\r"),
        "\n\n" + "".join(" " * n + f"\t{line}  \n" for n, line in enumerate(MATMUL.splitlines())),
        MATMUL.replace(" ", "\u00a0"),
        MATMUL.replace("* B", "*\n    B") + "k: range(5)",
    ],
)
def test_names_spacing_and_comments_do_not_change_the_key(text):
    assert parse(text).key == parse(MATMUL).key


def test_order_const_literals_and_extents_change_the_key():
    texts = [
        MATMUL,
        "B: f32[5, 6]\n" + MATMUL.replace("B: f32[5, 6]\n", ""),
        MATMUL.replace("f32[5, 6]", "const[f32[5, 6]]"),
        MATMUL.replace("j])", "j]) * 2"),
        MATMUL.replace("j])", "j]) * 2.0"),
        MATMUL.replace("B[k, j]", "f16(B[k, j])"),
        MATMUL + "k: range(4)",
    ]
    assert len({parse(text).key for text in texts}) == len(texts)


def test_several_reductions_become_several_statements():
    parsed = parse(VECTORS + "Y[i] = sum(M[i, k]) / max(X[k])")
    assert [s.reduction.op for s in parsed.statements] == ["sum", "max"]
    assert names(parsed.outputs) == ["Y"]


def test_a_subscript_is_judged_by_the_values_that_it_takes():
    assert parse("X: f32[2]; Y: f32[8]; Y[i] = X[i - 2 * (i // 2)]")


@pytest.mark.parametrize(
    ("line", "column", "cause", "fix"),
    [
        ("Y[i] = x[i]", 8, "'x' is not a declared tensor", "Did you mean 'X'?"),
        ("Y[i] = bias[i]", 8, "'bias' is not a declared tensor", "Declare it first"),
        ("Y[i] = gleu(X[i])", 8, "no function 'gleu'", "Did you mean 'gelu'?"),
        ("Y[i] = X(i)", 8, "no function 'X'", "square brackets"),
        ("Y[i] = M[i]", 8, "2 dimension(s) but 1 subscript(s)", "M[i, j]"),
        ("Y[i] = M[i, k]", 13, "neither on the left nor reduced", "sum(...)"),
        ("Y[i] = sum(X[i])", 8, "reduces over no index", "Remove 'sum'"),
        ("Y[i] = sum(X[k] * max(M[k, l]))", 19, "nested", "temporary"),
        ("Y[i] = max(X[i], 0)", 8, "takes 1 argument", "maximum(x, y)"),
        ("Y[i] = X[i + 1]", 10, "runs from 1 to 8", "pad(X[i + 1], 0)"),
        ("Y[i] = sum(X[i + r])", 18, "extent is unknown", "r: range(3)"),
        ("Y[i] = sum(M[i * k, k])", 14, "multiplied", "by constants"),
        ("Y[i] = X[i / 2]", 10, "whole number", "'//'"),
        ("Y[i] = X[i // 0]", 10, "other than 0", "by constants"),
        ("Y[i] = X[Y]", 10, "used as an index", "depend on data"),
        ("Y[i] = X[i] * i", 15, "used as a value", "as a tensor"),
        ("Y[i] = X[i] ** 2", 8, "no '**'", "x * x"),
        ("Y[i] = __import__('os')", 8, "no function", "Choose from"),
        ("Y[i] = X[i].real", 8, "not part of the notation", "relu"),
        ("Y[i + 1] = X[i]", 3, "distinct bare indices", "new index"),
        ("M[i, i] = X[i]", 6, "distinct bare indices", "new index"),
        ("Y[i] *= X[i]", 1, "only '=' and '+='", "Spell it out"),
        ("Y[i] = Y[7 - i]", 8, "another element", "separate input"),
        ("Y[i] = X[i]; Y[i] = 0", 14, "already assigned", "new tensor"),
        ("Y[i] = X[i]; X[i] = 0", 1, "read before", "first"),
        ("X[i] += 1; Y[i] = X[i]", 1, "no old value", "Use '='"),
        ("Y[i] = sum(X[i]", 11, "never closed", "brackets"),
        ("Y[i] = X[i] \u2212 1", 13, "invalid character", "plain characters"),
        ("Z: f32[9]; Y[i] = Z[i]", 21, "extent 8 in dimension 1 of 'Y' but 9", "agree"),
        ("é: f32[9]; Y[i] = é[i]", 21, "but 9 in dimension 1 of 'é'", "agree"),
        ("   Z: float32[8]", 7, "not a type", "Did you mean 'f32'?"),
        ("Z: f32[0]", 8, "not an extent", "at least 1"),
        ("Z: f32[n]", 8, "not an extent", "whole number"),
        ("X: f32[8]", 1, "already declared on line 1", "Rename"),
        ("Z: const[f32[8]]; Z[i] = X[i]", 19, "const but is assigned", "Remove"),
        ("Z: u8[8]; Y[i] = pad(Z[i - 1], -1)", 32, "does not fit in u8", "0 to 255"),
        ("Z: i8[8]; Y[i] = Z[i] + 3000000000", 18, "does not fit in i32", "float"),
        ("import os", 1, "neither a declaration nor an assignment", "Declare with"),
        ("# nothing", 1, "no statement", "Add one"),
    ],
)
def test_a_mistake_gets_its_place_its_cause_and_a_fix(line, column, cause, fix):
    with pytest.raises(WorkloadError) as caught:
        parse(VECTORS + line, origin="layer.tune")
    error = caught.value
    assert cause in error.cause
    assert fix in error.fix
    assert str(error).startswith(f"layer.tune, line 4, column {column}: ")


def nested(form, levels, innermost="X[i]"):
    for _ in range(levels):
        innermost = form.format(innermost)
    return innermost


def chain(statements):
    lines = (f"T{n + 1}: f32; T{n + 1} = T{n} + 1" for n in range(statements))
    return "\n".join(["T0: f32", *lines])


def product(indices):
    return f"X: f32[2]; Y: f32; Y = sum({' * '.join(f'X[i{n}]' for n in range(indices))})"


@pytest.mark.parametrize(
    ("text", "limit", "words"),
    [
        (lambda n: (MATMUL + "#").ljust(n), 65536, "64 KiB"),
        (chain, 64, "64 statements"),
        (product, 16, "16 indices"),
        (lambda n: f"X: f32{[1] * n}; Y: f32; Y = 1", 16, "16 indices"),
        (lambda n: f"{VECTORS}Y[i] = {nested('abs({})', n)}", 100, "100 operations"),
        (lambda n: f"{VECTORS}Y[i] = {nested('clip({}, -1, 1)', n)}", 100, "100 operations"),
        (lambda n: f"{VECTORS}Y[i] = {nested('{} + M[i, 0]', n)}", 100, "100 operations"),
        (lambda n: f"{VECTORS}Y[i] = M[0, {nested('{} + 0', n, 'i')}]", 100, "100 operations"),
        (lambda n: f"{VECTORS}Y[i] = pad(X[{n}], 0)", 2**48, "2^48"),
    ],
)
def test_a_limit_is_the_one_that_is_stated(text, limit, words):
    parse(text(limit))
    with pytest.raises(InputError) as caught:
        parse(text(limit + 1))
    assert words in str(caught.value)


def test_limits_are_named():
    axes = "abcdefghijklmnopq"
    reads = " * ".join(f"X[{axis}]" for axis in axes)
    for text, limit in [
        (MATMUL + "#" * 65536, "64 KiB"),
        (f"X: f32[2]; Y: f32; Y = sum({reads})", "16 indices"),
        (f"X: f32{[1] * 17}", "16 indices"),
        (VECTORS + "Y[i] = " + " + ".join(["X[i]"] * 500), "100 operations"),
        (VECTORS + "Y[i] = " + "+".join(["1"] * 30000), "100 operations"),
        (VECTORS + "Y[i] = " + nested("abs({})", 300), "100 operations"),
        (VECTORS + "Y[i] = X[i * 100000000000000000000]", "2^48"),
    ]:
        with pytest.raises(InputError) as caught:
            parse(text)
        assert limit in str(caught.value)


@pytest.mark.parametrize(
    "text", ["\0", "(" * 5000, "Y = " + "-" * 60000 + "1", "\udc80", "X: f32[...]"]
)
def test_text_that_is_no_workload_is_an_input_error(text):
    with pytest.raises(WorkloadError):
        parse(text)
