"""The k-means and heat examples, beside the same algorithms on Dask and on Ray actors."""
