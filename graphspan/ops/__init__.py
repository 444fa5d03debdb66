"""The ops. Each class holds all that is known of one op, beside its public function.

Each folder imports only from those before it: base, array, math, indexing, random, state, control,
linalg, variables, io, nn and distributed. `operators` gives tensors their Python operators, and
`catalogue` registers every op.
"""
