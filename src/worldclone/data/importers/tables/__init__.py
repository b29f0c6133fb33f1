"""The one reader for tables with a row for each frame or step (docs/importing.md#tables).

`text` splits a file into cells, `columns` says what each column is for, `order` sorts the rows and
finds the cuts, `cells` reads the values, and `log` joins the rows with the pictures that they name.
"""
