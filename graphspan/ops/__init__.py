"""The ops. Each class holds one op's shape rule, kernel, gradient and cost, beside its function."""
