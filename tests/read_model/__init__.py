"""A model test of reading: every way to read must agree with plain lists, whatever came before.

A history draws a schema, a store and small budgets, writes and edits a dataset, and then takes
random steps on the same handles. To replay some, and print their steps:

    cd tests && PYTHONMALLOC=debug python -m read_model SEED [SEED ...]

To add a kind, list it in `columns.KINDS`. To add a way of reading, write a `@step` function.
"""
