"""The numba kernels. Import them inside functions, so that numba loads only when needed.

No loop here checks an index. Callers validate shapes and node ids first.
"""
