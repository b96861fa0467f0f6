"""The arithmetic of the LETKF and the DEnKF, with no eigendecomposition, for eight points at once in vector lanes.

S has a row of prior perturbations for each local observation, and δ has their innovations. Both are multiplied by
√(weight / (N - 1)) / error, for N members. With A = I + SᵀS, the LETKF turns a vector of perturbations x into

    (A^-½ x)·(A^-½ Sᵀδ) + A^-½ x

A^-½ equals a short sum Σ w (A + s)^-1 over weights w and shifts s (Hale, Higham and Trefethen 2008), and each term is
cheap once A has been made tridiagonal. With few observations, the smaller matrix B = I + SSᵀ takes A's place:

    A^-½ x = x - Sᵀ Σ w / (1 + s) (B + s)^-1 S x        A^-½ Sᵀδ = Sᵀ B^-½ δ

A lane with fewer observations or terms than its neighbours is padded with zeros, which leave its result unchanged.

`forming.py` makes A or B, `tridiagonal.py` reduces it, and `quadrature.py` has the weights and shifts. Then either
`vectors.py` updates a few vectors, or `matrix.py` gives the whole transform. `precise.py` handles the points where A's
eigenvalues are too large for this method, and `paths.py` chooses each point's way. Throughout, `size` is N and `order`
is the number of rows of A or B.

The DEnKF and the degrees of freedom need only the inverse of A or B. `inverse.py` has them, by Cholesky's method.
"""
