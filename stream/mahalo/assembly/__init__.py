"""Samples and raw events into one vector for each key and interval.

`naming` says which feature each value belongs to, `intervals` keeps time and adds values to the `tables`, and
`vectors` turns closed intervals into rows. `assembler` is the stage that joins them.
"""
