"""Cases for `op_gradient_cases`, which loads every module here: one for each op family."""
