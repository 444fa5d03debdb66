"""NumPy's products of arrays."""

from graphspan.numpy.products import contractions, matrices, tensors
from graphspan.numpy.products import sparse_copies as sparse_copies
from graphspan.numpy.products.contractions import *
from graphspan.numpy.products.matrices import *
from graphspan.numpy.products.tensors import *

__all__: list[str] = []
__all__ += contractions.__all__
__all__ += matrices.__all__
__all__ += tensors.__all__
