"""What the coordinates of a dataset mean: by CF attributes first, then by a model's conventions, then by their names.

`meaning.py` answers for a whole dataset, in plain data that gives the reason for each choice. Only coordinates are
read. A new model is one entry in `models.py`.
"""
