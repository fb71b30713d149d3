"""Running Triton kernels on CPU tensors.

Triton's own front end turns a kernel into its intermediate form, TTIR, which runs here on NumPy.
So types, casts and overflow are the compiler's, and `triton.language` is never patched.
"""
