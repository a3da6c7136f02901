"""A tile that is spread over the registers of a warp's lanes."""

from dataclasses import dataclass
from functools import cached_property

from search_space.ir.index import Index, Var
from search_space.schedule.layout import parse_index

SHARED, FRAGMENT = "shared", "fragment"
LANES = 32


@dataclass(frozen=True)
class Fragment:
    """A warp's tile: each lane has `slots`, and each `lane` and `slot` a `row` and `column`."""

    slots: int
    row: str
    column: str

    @cached_property
    def _indices(self) -> tuple[tuple[Var, Var], list[Index]]:
        variables = Var("lane", LANES), Var("slot", self.slots)
        return variables, [parse_index(text, variables) for text in (self.row, self.column)]

    def element(self, lane: Index, slot: Index) -> list[Index]:
        variables, indices = self._indices
        return [i.substitute(dict(zip(variables, (lane, slot), strict=True))) for i in indices]

    @cached_property
    def table(self) -> list[list[tuple[int, ...]]]:
        """The row and column that each lane holds in each slot."""
        (lane, slot), indices = self._indices
        return [
            [tuple(i.evaluate({lane: n, slot: s}) for i in indices) for s in range(self.slots)]
            for n in range(LANES)
        ]

    def runs(self, along: int, most: int) -> list[list[int]]:
        """The slots, in the longest aligned runs of up to `most` that all lanes have `along`."""
        for length in (n for n in (16, 8, 4, 2) if n <= most):
            by_place = {element: slot for slot, element in enumerate(self.table[0])}
            starts = (element for element in by_place if element[along] % length == 0)
            found = [[by_place.get(_moved(e, along, n), -1) for n in range(length)] for e in starts]
            if sorted(slot for run in found for slot in run) == list(range(self.slots)) and all(
                held[run[0]][along] % length == 0 and held[slot] == _moved(held[run[0]], along, n)
                for held in self.table
                for run in found
                for n, slot in enumerate(run)
            ):
                return found
        return [[slot] for slot in range(self.slots)]


def _moved(element: tuple[int, ...], along: int, by: int) -> tuple[int, ...]:
    return tuple(place + by if n == along else place for n, place in enumerate(element))
