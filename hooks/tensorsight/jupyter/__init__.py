"""tensorsight inside IPython: the magics, Shift-Tab, the live view and the reports under a cell.

Whenever the kernel is idle, all that is on show is plain HTML and text, so a saved notebook loses nothing.
Nothing here keeps a tensor, a module or an exception: only records and source text.
"""
