"""Generates vector code: instruction sets, a notation over LLVM, register tiles, and the compile cache."""
