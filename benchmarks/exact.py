"""The exact answers that estimates are measured against."""

import math

import numpy as np
from flint import arb, arb_poly, ctx


def ising_log_counts(side: int) -> np.ndarray:
    """ln g at E = -2 side^2 + 4k on an even periodic lattice, by the formula of Beale (1996).

    It is Kaufman's partition function as a polynomial in x = exp(-2 / T).
    """
    with ctx.workprec(8 * side * side + 100):
        x = arb_poly([0, 1])
        beta = 2 * x * (1 - x * x)

        def factor(k: int, sign: int) -> arb_poly:
            alpha = (1 + x * x) ** 2 - beta * (arb(k) / side).cos_pi()
            even = sum(
                math.comb(side, j) * (alpha**2 - beta**2) ** (j // 2) * alpha ** (side - j)
                for j in range(0, side + 1, 2)
            )
            return (even + sign * beta**side) * arb(2) ** (1 - side)

        total = arb_poly()
        for sign in 1, -1:
            ends = math.prod((1 - y) ** side + sign * (x * (1 + y)) ** side for y in (x, -x))
            total += math.prod(factor(k, sign) for k in range(1, side, 2))
            total += ends * math.prod(factor(k, sign) for k in range(2, side, 2))
        counts = [int((twice / 2).unique_fmpz()) for twice in total.coeffs()[::2]]
    assert sum(counts) == 2 ** (side * side)
    return np.array([math.log(count) if count else -math.inf for count in counts])


def bits_tail(n: int, least: int) -> float:
    return math.log(sum(math.comb(n, k) for k in range(least, n + 1))) - n * math.log(2)


def log_of(number: str) -> float:
    digits, _, power = number.partition("e")
    return math.log(float(digits)) + int(power or 0) * math.log(10)


# Paths across L x L cells, from OEIS A007764. L = 32 is Guttmann and Jensen's extrapolation.
GRID_PATHS = {
    3: "184",
    4: "8512",
    5: "1262816",
    6: "575780564",
    10: "1.568758030e24",
    12: "6.452803934e34",
    16: "6.874544561e61",
    26: "1.736993158e163",
    32: "1.91699e247",
}
HYPERCUBE_PATHS = "18651552840"  # in five dimensions, OEIS A059783
SOLUTIONS = {
    "queens:27": "234907967154122528",  # OEIS A000170
    "latin:9": "5.524751496e27",  # OEIS A002860
    "sudoku:9": "6.670903752e21",  # OEIS A107739
    "magic:5": "275305224",  # OEIS A006052
    "magic:6": "17753889197660635632",
}
