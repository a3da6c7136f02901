import itertools

from hypothesis import given
from hypothesis import strategies as st

from search_space.ir.index import OPERATIONS, Index, Var, apply, flatten
from search_space.ir.printing import IndexPrinter

VARIABLES = [Var("a", 5), Var("b", 8), Var("c", 3)]
OPS = {**OPERATIONS, "+": lambda x, y: x + y}

trees = st.recursive(
    st.sampled_from(VARIABLES) | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "min", "max"]), inner, inner)
        | st.tuples(st.just("*"), inner, st.integers(-16, 16))
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.integers(1, 16))
    ),
    max_leaves=8,
)


def fold(tree, leaf, operation):
    if not isinstance(tree, tuple):
        return leaf(tree)
    return operation(tree[0], fold(tree[1], leaf, operation), fold(tree[2], leaf, operation))


@given(trees)
def test_simplifying_bounding_and_printing_keep_the_value(tree):
    index = fold(tree, Index.of, lambda op, x, y: x + y if op == "+" else apply(op, x, y))
    code = compile(IndexPrinter().index(index), "index", "eval")
    for point in itertools.product(*(range(v.extent) for v in VARIABLES)):
        values = dict(zip(VARIABLES, point, strict=True))
        wanted = fold(tree, lambda x, v=values: v.get(x, x), lambda op, x, y: OPS[op](x, y))
        assert index.evaluate(values) == wanted == eval(code, {v.name: values[v] for v in values})
        assert index.bounds[0] <= wanted <= index.bounds[1]


def test_a_piece_within_one_row_stays_affine():
    outer, inner = Var("outer", 10), Var("inner", 8)
    position = Index.of(outer) * 8 + Index.of(inner)
    assert (position // 16).stride(inner) == 0
    assert (position % 16).stride(inner) == 1
    assert (position % 12).stride(inner) is None


def test_the_parts_of_a_fused_index_join_up():
    fused = Index.of(Var("fused", 2 * 3 * 5))
    assert flatten([fused // 5 // 3, fused // 5 % 3, fused % 5], [2, 3, 5]) == fused
