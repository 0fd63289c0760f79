#!/usr/bin/env python3
"""Print the rows of the table in digits.c: the leading 128 bits of each power, rounded up."""

import math
from fractions import Fraction

for exponent in range(-292, 325):
    scaled = Fraction(10) ** exponent
    scaled *= Fraction(2) ** (127 - scaled.numerator.bit_length() + scaled.denominator.bit_length())
    if scaled < 2**127:
        scaled *= 2
    high, low = divmod(math.ceil(scaled), 2**64)
    print(f"{{{high:#018x}U, {low:#018x}U}}, /* 1e{exponent} */")
