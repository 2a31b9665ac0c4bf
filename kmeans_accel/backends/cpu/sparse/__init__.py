"""Sparse rows, which are never made dense and get the labels of their dense form."""
