"""The Triton kernels. Import them inside functions, so that Triton loads only when needed.

They take float32, and check no index. A layer's *planes* are ``[K, N, B, narrow]``: one for each
order, with all that a node holds side by side. Its *signals* are ``[B, N, wide]``.
"""
