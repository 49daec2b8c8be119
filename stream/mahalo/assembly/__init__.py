"""Samples and raw events into one vector for each key and interval.

`naming` says which feature each value belongs to, `intervals` keeps time and adds values to the `tables`, and
`closings` turns those that have closed into rows of `vectors`.
`assembler` is the stage that joins them.
"""
