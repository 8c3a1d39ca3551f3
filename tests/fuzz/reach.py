"""Which of the compiler's transformations a program goes through."""

import pkgutil

from fuzz.tunings import patched
from jaxsimp.imp.ir import AnyLane, Invoke, Parallel, Segment

# Each of these returns only if the transformation has been made.
WITNESSES = {
    "update by rows": "passes.rows._RowUpdater.run",
    "merged loops": "passes.merge._merged",
    "unbatch": "passes.unbatch._Slicer.outs",
    "distribute": "passes.distribute._Distributor.run",
    "stream columns": "passes.stream._Streamer.run",
    "slabs": "passes.deep._Cutter.run",
    "layout": "passes.layout._Copier.run",
    "privatize": "passes.privatize._Privatizer.run",
    "split loops": "imp.split._Splitter.run",
    "tiles": "imp.tile._Tiler.emit",
    "packed tiles": "imp.tile._Tiler._pack",
    "vectors": "imp.vectorize._Vectorizer._vector_loop",
    "interleaved writes": "imp.interleave._contiguous",
}
STATEMENTS = {AnyLane: "masks", Parallel: "threads", Segment: "segments", Invoke: "shared calls"}


def compile_and_watch(trial):
    reached = set()

    def spy(label, name):
        original = pkgutil.resolve_name(f"jaxsimp.{name}")

        def watched(*args):
            result = original(*args)
            reached.add(label)
            return result

        return watched

    with patched({name: spy(label, name) for label, name in WITNESSES.items()}):
        compiled = trial.compile()
    reached.update(STATEMENTS[type(stmt)] for stmt in compiled.imp.body.walk() if type(stmt) in STATEMENTS)
    return compiled, sorted(reached)
