"""Reads and writes of scalars and vectors: contiguous, strided, gathered and masked. A bool takes a byte."""

from jaxsimp.dtypes import BOOL
from jaxsimp.imp.ir import Access, Read, Write
from jaxsimp.llvm.writer import Writer, mangled, memory_type, scalar_type, vector_of

SHUFFLED_STRIDE = 4  # up to here, reading every element and dropping most beats reading lane by lane


class _Place:
    def __init__(self, out: Writer, stmt: Access, base: str, lanes: int) -> None:
        array, self.offset = stmt.args[:2]
        self.out, self.stride, self.lanes = out, stmt.stride, lanes
        self.element, self.align = memory_type(array.dtype), f"align {array.dtype.bytes}"
        self.type = vector_of(self.element, lanes)
        self.is_gathered = self.offset.lanes > 1
        if not self.is_gathered:
            base = self._moved(base, f"i64 {out.value(self.offset)}")
        self.first = self._moved(base, f"i64 {stmt.displacement}")

    def _moved(self, pointer: str, distance: str) -> str:
        return (
            pointer if distance == "i64 0" else self.out.let(f"getelementptr {self.element}, ptr {pointer}, {distance}")
        )

    def of_lane(self, lane: int) -> str:
        if not self.is_gathered:
            return self._moved(self.first, f"i64 {lane * self.stride}")
        integer = scalar_type(self.offset.dtype)
        offset = self.out.shuffle(vector_of(integer, self.lanes), [self.out.value(self.offset)], [lane])
        return self._moved(self.first, f"{integer} {offset}")

    def of_all_lanes(self) -> str:
        if self.is_gathered:
            offsets = f"{vector_of(scalar_type(self.offset.dtype), self.lanes)} {self.out.value(self.offset)}"
        else:
            offsets = f"<{self.lanes} x i64> <{', '.join(f'i64 {k * self.stride}' for k in range(self.lanes))}>"
        return self._moved(self.first, offsets)


def write_read(out: Writer, stmt: Read, base: str) -> str:
    lanes = stmt.outs[0].lanes
    place = _Place(out, stmt, base, lanes)
    if lanes == 1 or place.stride == 1:
        value = out.let(f"load {place.type}, ptr {place.first}, {place.align}")
    elif 0 < abs(place.stride) <= SHUFFLED_STRIDE:
        value = _read_and_shuffle(out, place)
    else:
        value = "poison"
        for lane in range(lanes):
            element = out.let(f"load {place.element}, ptr {place.of_lane(lane)}, {place.align}")
            value = out.let(f"insertelement {place.type} {value}, {place.element} {element}, i32 {lane}")
    return out.let(f"icmp ne {place.type} {value}, zeroinitializer") if stmt.outs[0].dtype is BOOL else value


def _read_and_shuffle(out: Writer, place: _Place) -> str:
    """Covers the lanes' span with whole vectors, the last of which ends where the span does."""
    lanes, stride = place.lanes, place.stride
    offsets = [lane * stride for lane in range(lanes)]
    value = "poison"
    for start in range(min(offsets), max(offsets) + 1, lanes):
        start = min(start, max(offsets) + 1 - lanes)
        pointer = out.let(f"getelementptr {place.element}, ptr {place.first}, i64 {start}")
        part = out.let(f"load {place.type}, ptr {pointer}, {place.align}")
        picks = [lanes + offset - start if 0 <= offset - start < lanes else k for k, offset in enumerate(offsets)]
        value = out.shuffle(place.type, [value, part], picks)
    return value


def write_write(out: Writer, stmt: Write, base: str) -> None:
    lanes, (_, _, atom, *masks) = stmt.lanes, stmt.args
    place, value = _Place(out, stmt, base, lanes), out.value(atom, lanes)
    if atom.dtype is BOOL:
        value = out.let(f"zext {vector_of('i1', lanes)} {value} to {place.type}")
    if masks:
        name, mask = mangled(place.element, lanes), (vector_of("i1", lanes), out.value(masks[0], lanes))
        if place.stride == 1:
            name, pointer = f"masked.store.{name}.p0", (f"ptr {place.align}", place.first)
        else:
            name, pointer = (
                f"masked.scatter.{name}.v{lanes}p0",
                (f"<{lanes} x ptr> {place.align}", place.of_all_lanes()),
            )
        out.intrinsic(name, "void", (place.type, value), pointer, mask)
    elif lanes == 1 or place.stride == 1:
        out.do(f"store {place.type} {value}, ptr {place.first}, {place.align}")
    elif place.stride == -1:
        backwards = out.shuffle(place.type, [value], range(lanes - 1, -1, -1))
        out.do(f"store {place.type} {backwards}, ptr {place.of_lane(lanes - 1)}, {place.align}")
    else:
        for lane in range(lanes):
            element = out.shuffle(place.type, [value], [lane])
            out.do(f"store {place.element} {element}, ptr {place.of_lane(lane)}, {place.align}")
