"""The computation: element types, indices, expressions and workloads, and their text."""
