"""Householder's reduction of symmetric matrices to tridiagonal form, eight at once. Only lower triangles are stored."""

import numpy as np

from ....simd.jit import helper
from ....simd.lanes import Lanes, copysign, fma, load, splat, sqrt, store, where_at_most


@helper
def update_entry(a: np.ndarray, at: int, ui: Lanes, pi: Lanes, uj: Lanes, pj: Lanes) -> Lanes:
    """Do one entry of the update A += upᵀ + puᵀ, and return its new value."""
    value = fma(ui, pj, fma(pi, uj, load(a, at)))
    store(a, at, value)
    return value


@helper
def tridiagonalise(a: np.ndarray, stride: int, order: int, beside: np.ndarray, p: np.ndarray, q: np.ndarray) -> None:
    """Reduce the matrix `a` in place, by one reflection I - vvᵀ for each row.

    The diagonal stays on the diagonal of `a`, the off-diagonal goes to `beside`, and row c keeps its reflection's v.
    Each pass over the matrix does two things: it finishes the previous reflection, whose vectors are u and p, and
    begins the next by computing q = Av.
    """
    zero = splat(0.0)
    for j in range(order):
        store(p, j, zero)
        store(a, order * stride + j, zero)

    for c in range(order - 1, -1, -1):
        u = (c + 1) * stride  # where the vectors u and v begin in `a`
        v = c * stride

        # Finish row c.
        squares = zero
        uc = load(a, u + c)
        pc = load(p, c)
        for j in range(c):
            value = update_entry(a, v + j, uc, pc, load(a, u + j), load(p, j))
            squares = fma(value, value, squares)
        update_entry(a, v + c, uc, pc, uc, pc)
        if c == 0:
            break

        # Turn it into v, which reflects all of it onto the entry beside the diagonal.
        last = load(a, v + c - 1)
        alpha = -copysign(sqrt(squares), last)
        half = squares - alpha * last
        store(beside, c - 1, alpha)
        store(a, v + c - 1, last - alpha)
        unit = where_at_most(half, splat(1e-280), zero, splat(1.0) / sqrt(half))
        for j in range(c):
            store(a, v + j, load(a, v + j) * unit)

        # Finish the rows above it, two at a time, and multiply them by v.
        if c % 2:
            corner = update_entry(a, 0, load(a, u), load(p, 0), load(a, u), load(p, 0))
            store(q, 0, corner * load(a, v))
        for i in range(c % 2, c, 2):
            u0 = load(a, u + i)
            p0 = load(p, i)
            v0 = load(a, v + i)
            u1 = load(a, u + i + 1)
            p1 = load(p, i + 1)
            v1 = load(a, v + i + 1)
            dot0 = zero
            dot1 = zero
            at = i * stride
            for j in range(i):
                uj = load(a, u + j)
                pj = load(p, j)
                vj = load(a, v + j)
                a0 = update_entry(a, at + j, u0, p0, uj, pj)
                a1 = update_entry(a, at + stride + j, u1, p1, uj, pj)
                dot0 = fma(a0, vj, dot0)
                dot1 = fma(a1, vj, dot1)
                store(q, j, fma(a1, v1, fma(a0, v0, load(q, j))))
            between = update_entry(a, at + stride + i, u1, p1, u0, p0)
            diagonal0 = update_entry(a, at + i, u0, p0, u0, p0)
            diagonal1 = update_entry(a, at + stride + i + 1, u1, p1, u1, p1)
            store(q, i, fma(between, v1, fma(diagonal0, v0, dot0)))
            store(q, i + 1, fma(between, v0, fma(diagonal1, v1, dot1)))

        # The next pass needs p = (q·v / 2) v - q.
        dot = zero
        for j in range(c):
            dot = fma(load(q, j), load(a, v + j), dot)
        for j in range(c):
            store(p, j, fma(dot * splat(0.5), load(a, v + j), -load(q, j)))


@helper
def factor(
    a: np.ndarray, stride: int, order: int, beside: np.ndarray, shifts: np.ndarray, terms: int, factors: np.ndarray
) -> None:
    """Factorise (tridiagonal + I + shift) as LDLᵀ for each shift. For each term and row, store 1/D and then -L."""
    for i in range(order):
        diagonal = load(a, i * stride + i) + splat(1.0)
        before = load(beside, i - 1) if i else splat(0.0)
        after = load(beside, i) if i < order - 1 else splat(0.0)
        for term in range(terms):
            at = 2 * (term * order + i)
            lower = load(factors, at - 1) if i else splat(0.0)
            inverse = splat(1.0) / fma(before, lower, diagonal + load(shifts, term))
            store(factors, at, inverse)
            store(factors, at + 1, -after * inverse)


@helper
def dot4(m: np.ndarray, start: int, step: int, count: int, z: np.ndarray):  # type: ignore[no-untyped-def]
    """Return the dot products of one row or column of `m` with the four vectors that are interleaved in `z`."""
    d0 = d1 = d2 = d3 = splat(0.0)
    for j in range(count):
        x = load(m, start + j * step)
        d0 = fma(x, load(z, 4 * j), d0)
        d1 = fma(x, load(z, 4 * j + 1), d1)
        d2 = fma(x, load(z, 4 * j + 2), d2)
        d3 = fma(x, load(z, 4 * j + 3), d3)
    return d0, d1, d2, d3


@helper
def reflect(a: np.ndarray, stride: int, c: int, z: np.ndarray) -> None:
    """Apply the reflection stored in row c of `a` to the four vectors that are interleaved in `z`."""
    dots = dot4(a, c * stride, 1, c, z)
    for j in range(c):
        u = -load(a, c * stride + j)
        for v in range(4):
            store(z, 4 * j + v, fma(u, dots[v], load(z, 4 * j + v)))
