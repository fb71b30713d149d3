"""Running Triton kernels on CPU tensors.

Triton's own front end turns a kernel into its intermediate form, TTIR. That is lowered to the
instructions of the native executor. So types, casts and overflow are the compiler's, and
`triton.language` is never patched.
"""
