"""Rows in separate pieces, each prepared by the CPU or GPU backend, whose answers are combined."""
