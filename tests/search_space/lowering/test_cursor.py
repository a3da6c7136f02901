"""Loops and boxes over spans that are shorter than their bounds say."""

from search_space.ir.index import ZERO, Index, Var
from search_space.lowering.ir import For, invoke
from search_space.lowering.loops.cursor import Cursor, Span, open_loop
from search_space.lowering.loops.regions import box
from search_space.plans.plan import SizedLoop

ROW, TAP = Var("row", 40), Var("tap", 2)


def test_a_loop_that_never_runs_is_left_out():
    cursor = Cursor({ROW: Span(ZERO, Index.of(3), frozenset({3, 19}))}, expand=True)
    sized = SizedLoop("row", ROW, step=16, tile=19, count=2, kind="unrolled", tail="peel")
    [only] = open_loop(sized, cursor, lambda _: (invoke("tail", "", {}),))
    assert not isinstance(only, For)


def test_the_box_of_a_strided_window_over_no_rows_is_empty():
    rows = Span(ZERO, Index.of(Var("left", 9)), frozenset({0}))
    assert box(Index.of(ROW) * 4 + Index.of(TAP), {ROW: rows, TAP: Span.fixed(2)}).most == 0
