"""Other layouts of frames and actions → episodes (docs/importing.md).

A format is one module that only says what its files hold; `plan` checks and converts it.
"""
