import pytest

from search_space.drafts.draft import Draft
from search_space.errors import ScheduleError
from search_space.intrinsics.scope import Scope
from search_space.schedule.schedule import Place, Prefetch
from tests.runners.cuda.support import SM_90
from tests.support import TARGET, assert_right, suite, workload

PLAIN = Draft(workload("matmul m=10 n=20 k=30 bias"), TARGET)


def assert_all_right(*drafts):
    assert_right(drafts[0].workload, [draft.schedule for draft in drafts])


def test_steps_leave_the_draft_as_it_was_and_name_loops_as_they_are_printed():
    draft = PLAIN.fuse("i", "j").split("ij", 64).split("ij1", 8, "peel").reorder("k", "ij1", "ij2")
    assert PLAIN.loops == {"i": 10, "j": 20, "k": 30}
    assert draft.loops == {"ij0": 4, "k": 30, "ij1": 8, "ij2": 8}
    assert all(f"for {name} in" in str(draft) for name in draft.loops)
    assert_all_right(PLAIN, draft, draft.parallel("ij0").unroll("ij1").vectorize("ij2"))


def test_names_stay_distinct():
    draft = Draft(workload("X: f32[4, 6]; Y: f32[4, 6]; Y[i, i0] = X[i, i0]"), TARGET).split("i", 2)
    assert draft.loops == {"i0": 2, "i1": 2, "i0_": 6}


def test_stages_follow_their_loops():
    draft = PLAIN.stage("A", at="j").stage("bias", at="i").stage("C", at="j")
    moved = draft.split("j", 4).split("i", 3).reorder("j0", "i1")
    assert "for j1 in range(4):\n        A_packed" in str(moved)
    assert_all_right(draft, moved)


def test_temporaries_are_placed_and_inlined():
    draft = Draft(suite("softmax"), TARGET).split("i", 4).vectorize("j")
    for name in ("total", "E", "top"):
        draft = draft.on(name).vectorize("j").compute_at("Y", "i0")
    assert "  E: f32[4, 128]\n" in str(draft)
    inlined = draft.on("E").inline()
    assert "E:" not in str(inlined)
    assert_all_right(draft, inlined, draft.on("Y").split("i0", 5).parallel("i0"))


def test_split_reduction_keeps_earlier_steps():
    draft = PLAIN.split("j", 8).split_reduction("k", 4).parallel("k_part")
    assert draft.loops == {"k_part": 4, "i": 10, "j0": 3, "j1": 8, "k": 8}
    assert_all_right(draft, draft.on("C").vectorize("k_part"))


def test_rewrites_keep_earlier_steps_and_the_results():
    text = """
        A: i8[6, 20]; B: i8[20, 12]; z: i8; C: i32[6, 12]
        C[i, j] = sum(A[i, k] * (B[k, j] - z))
    """
    draft = Draft(workload(text), TARGET).split("i", 4).zero_point("B").offset("A", 128, "u8")
    draft = draft.widen("B", "i16").split_axis("j", 4)
    assert draft.loops == {"i0": 2, "i1": 4, "j_group": 3, "j": 4, "k": 20}
    assert draft.operands[:2] == ["A_u8[i, k]", "B_i16[k, 4*j_group + j]"]
    assert_all_right(draft)


def test_a_rewrite_keeps_a_placed_temporary_in_its_loop():
    text = "X: f32[8]; H: f16[8]; T: f32[8]; Y: f32[8]; T[i] = exp(X[i]); Y[i] = T[i] * H[i]"
    draft = Draft(workload(text), TARGET).on("T").compute_at("Y", "i").on("Y")
    draft = draft.widen("H", "f32").split_axis("i", 2)
    assert draft.schedule.nests[0].place == Place(host=2, depth=2)
    assert_all_right(draft)


def test_a_prefetch_follows_its_loop():
    draft = PLAIN.stage("B").prefetch_tile("B", at="i").prefetch("A", 64).split("i", 2)
    assert draft.schedule.nests[0].prefetches == (Prefetch(1, depth=2), Prefetch(0, 64))
    assert_all_right(draft)


def test_a_mapping_chooses_among_the_bindings_and_an_error_lists_them():
    draft = Draft(workload("matmul m=32 n=32 k=32 dtype=f16"), SM_90)
    draft = draft.split("i", 16).split("j", 8).split("k", 16).reorder("j0", "k0", "i1", "j1")
    with pytest.raises(ScheduleError, match=r"not a mapping here. Choose from: \{'a': 'A\[i, k\]'"):
        draft.tensorize("mma_f16", mapping={"a": "C"})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda d: d.split("x", 2), "split('x', 2): there is no loop 'x'. The loops are i, j, k."),
        (lambda d: d.split("i", 0), "at least 1"),
        (lambda d: d.split("i", 2, "peal"), "Did you mean 'peel'?"),
        (lambda d: d.split("i", 2).split("i1", 3), "only 2 iterations"),
        (lambda d: d.fuse("i", "k"), "adjacent loops"),
        (lambda d: d.fuse("j", "k"), "cannot be fused"),
        (lambda d: d.split("i", 2).fuse("i1", "j"), "before splitting"),
        (lambda d: d.reorder("i", "i"), "each loop once"),
        (lambda d: d.split("i", 2).reorder("i1", "i0"), "'i0' goes before 'i1'"),
        (lambda d: d.parallel("k"), "parallel('k'): 'k' is reduced"),
        (lambda d: d.vectorize("i"), "Only the innermost"),
        (lambda d: d.bind("i", "warp"), "has no level 'warp'"),
        (lambda d: d.stage("b"), "Did you mean 'B'?"),
        (lambda d: d.stage("A", scope="shared"), "or a Scope itself"),
        (lambda d: d.stage("C", scope="register"), "needs 200 registers"),
        (lambda d: d.on("A"), "No statement assigns 'A'"),
        (lambda d: d.inline(), "is an output"),
        (lambda d: d.split_reduction("i", 2), "not reduced"),
        (lambda d: d.stage("A").split_reduction("k", 2), "before any stage"),
        (lambda d: d.tensorize("fma"), "no such intrinsic"),
        (lambda d: d.tail("i", "cut"), "no tail 'cut'. Choose from: mask, peel, pad."),
        (lambda d: d.remove("i"), "remove('i'): its axis has extent 10. Those of extent 1: none."),
        (lambda d: d.stage("A", lanes=3), "up to 64, not by 3"),
        (lambda d: d.stage("A", lanes="4"), "whole number, unlike '4'"),
        (lambda d: d.stage("A", instruction="cp.async"), "does not have. It has none."),
        (lambda d: d.stage("A", layout="d1"), "texts such as ('d1', 'd0'), not 'd1'"),
        (lambda d: d.stage("A", form="box"), "Choose from: packed, region."),
        (lambda d: d.stage("A").reorder_stages("B"), "are staged: A[i, k]."),
        (lambda d: d.prefetch("bias"), "or of -1: A, B, C."),
        (lambda d: d.prefetch("A", 0.5), "whole number, unlike 0.5"),
        (lambda d: d.prefetch_tile("B", "i"), "which is packed in memory"),
        (lambda d: d.widen("A", "f64"), "f32 is not a narrow type"),
        (lambda d: d.widen("A", "float"), "there is no type 'float'"),
        (lambda d: d.widen("C", "f32"), "one of the reads A[i, k], B[k, j], bias[j]."),
        (lambda d: d.offset("A", 128, "u8"), "an integer sum of products"),
        (lambda d: d.zero_point("A"), "an integer sum of products"),
        (lambda d: d.split_axis("i", 3), "3 does not divide 'i'"),
        (lambda d: d.split_axis("k", 3), "not spatial"),
        (lambda d: d.split("i", 2).split_axis("i0", 5), "before splitting its loop"),
        (lambda d: d.fuse("i", "j").split_axis("ij", 5), "'ij' is fused"),
        (lambda d: d.on(1), "No statement assigns '1'. Choose from: C."),
    ],
)
def test_an_error_names_the_step_and_the_legal_choices(step, message):
    with pytest.raises(ScheduleError) as caught:
        step(PLAIN)
    assert message in str(caught.value)


def test_a_tile_in_a_scope_can_be_shown_but_not_built_without_an_intrinsic():
    draft = PLAIN.stage("A", at="i", scope=Scope("local"))
    assert "A_local: f32[30] in local" in str(draft)
    with pytest.raises(ScheduleError, match="Add tensorize"):
        assert_right(draft.workload, [draft.schedule], draft.target)
