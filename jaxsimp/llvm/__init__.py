"""The pieces of `lower_llvm`: how Imp's types, operations and memory accesses are spelled."""
