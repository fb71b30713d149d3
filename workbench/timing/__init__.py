"""`wb.timeit`: an op's kernels, revisions and reference, side by side."""
