"""Expressions: the parser, the rules of differentiation, derivations and their checker."""
