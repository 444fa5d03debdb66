"""The ops. Each class holds one op's shape rule, kernel, gradient and cost, beside its function.

`arithmetic` shows the pattern at its simplest, and `shapes` shows it with integer arguments.

What ops are built with
    core (constants, conversion, `emit`), arguments, rules, elementwise, waiting, custom,
    operators, catalogue; unsupported and absent, for what TensorFlow has and graphspan lacks
Element by element
    arithmetic, division, no_nan, transcendental, erf, logic, selection, casting, strings
Shapes and layout
    shapes, broadcast, slicing, joining, rearranging, padding, masking
New tensors
    creation, ranges, grids, random, sampling, npy
Along an axis
    reductions, statistics, norms, clipping, scans, ranking, sorting, unique, counting
By indices
    gathering, segments, embedding, indexed_slices
Matrices
    matmul, einsum, matrices; solvers and decompositions, on lapack
Neural networks
    activations, softmax, dropout, normalization, nn_helpers; losses, weighted_loss and
    sampled_losses; convolution and pooling, on windows, with TensorFlow's forms of them in
    nn_convolution, nn_pooling and image_arguments
Branches, loops and order
    control_flow, case, functional, tensor_array, stacks, grouping, collectives
Making variables
    variables, initial_values, initializers, partitioned, variable_lists; shared_variables,
    variable_scope, reusable and template, for those that go by name
Changing variables
    state, scattering; updates and sparse_updates, for optimizers
For `train`, `data` and `summary`
    checkpoints, replicas, replica_barrier, accumulators; datasets, iterators; summaries
Effects in a step
    checks, printing, py_func
Mostly for imported models
    bits, external, fourier, function_boundary, keeping_reshape, quantized_matmul, rows,
    suppression
Parts of kernels, with no op of their own
    blas, patches, row_kernels, row_sums, s_curve, short_axes
Walks over a graph that is being built
    ancestry, rebuild
"""
