"""A schedule as an array's commands."""

from search_space.intrinsics.scope import DmaScope
from search_space.ir.expr import Load, Tensor
from search_space.ir.printing import show
from search_space.lowering.ir import Block
from search_space.lowering.program import Lowering
from search_space.lowering.staging.stages import Tile
from search_space.lowering.staging.transfers import Evaluate, Transfers
from search_space.schedule.schedule import OUTPUT
from search_space.targets.systolic.lowering.dma import DmaMove
from search_space.targets.systolic.lowering.index_naming import name_indices
from search_space.targets.systolic.lowering.requantising import requantising


class DmaTransfers(Transfers):
    """Moves tiles with the array's DMA, which applies the epilogue on the way out."""

    def copy_in(self, operand: int, tile: Tile) -> Block:
        if not self.calls.plan.has_dma(tile.buffer.scope):
            return super().copy_in(operand, tile)
        return DmaMove(self.calls, operand, tile).block()

    def copy_out(self, tile: Tile, to_output: bool, evaluate: Evaluate) -> Block:
        plan = self.calls.plan
        scope, sums = plan.target.scopes[tile.buffer.scope], plan.statement.reduction
        if not isinstance(scope, DmaScope):
            return super().copy_out(tile, to_output, evaluate)
        assert sums
        epilogue = plan.epilogue(sums) if to_output else sums
        if not (finish := requantising(epilogue, sums, scope.narrow)):
            scaled = f"scaled by one f32, through ReLU or not, into {scope.narrow}"
            wanted = f"sums and any {sums.dtype} bias: raw, or {scaled}"
            total = Load(Tensor("sums", sums.dtype, ()), ())
            found = f"{show(plan.epilogue(total))}, as {epilogue.dtype}"
            fix = f"use out_dtype={scope.narrow}, scale by a product, and do any more elsewhere"
            raise self.calls.mismatch(OUTPUT, wanted, found, fix)
        return DmaMove(self.calls, OUTPUT, tile, (finish, evaluate)).block()


class ArrayLowering(Lowering):
    """Lowering for a systolic array."""

    transfers = DmaTransfers
    readability_passes = (name_indices,)
