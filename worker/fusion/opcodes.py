"""The instructions of `interpreter`, apart from it so that writing them loads no numba.

An instruction is four integers: the code, the register that it sets, and two arguments, which are
registers unless this says otherwise. A register holds one tile.
"""

LOAD = 0  # an array
FILL = 1  # a constant
STORE = 2  # a register, an array
STORE_ROWS = 3  # a register, an array with one element for each row
TOTAL_SUM = 4  # a register, a total
ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM = range(5, 11)
NEGATIVE, ABSOLUTE, SQRT, EXP, LOG, TANH, ERF, SIN, COS = range(11, 20)
ROW_SUM, ROW_MEAN, ROW_MAX = range(20, 23)
