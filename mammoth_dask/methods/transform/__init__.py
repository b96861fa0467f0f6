"""The LETKF's arithmetic, with no eigendecomposition, for eight points side by side.

With S the scaled perturbations of the local observations, δ their scaled innovations and A = I + SᵀS, a vector of
perturbations x becomes (A^-½ x)·(A^-½ Sᵀδ) + A^-½ x. A is reduced to tridiagonal form, where A^-½ is a short sum
Σ w (A + s)^-1 (Hale, Higham and Trefethen 2008). With few observations the smaller B = I + SSᵀ is reduced instead:

    A^-½ x = x - Sᵀ Σ w / (1 + s) (B + s)^-1 S x        A^-½ Sᵀδ = Sᵀ B^-½ δ

A lane with fewer observations or terms than its neighbours is padded with zeros, which change no bit.

`forming.py` makes A or B, `tridiagonal.py` reduces it, and `quadrature.py` has the sum's terms. `vectors.py` then
updates a few vectors, or `matrix.py` gives the whole transform. `precise.py` takes the points where A is too large.
"""
