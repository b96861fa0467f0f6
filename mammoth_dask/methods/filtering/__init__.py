"""The engine of every ensemble filter, in three steps.

*Observe* is the trigger: it makes each observation's transition once. *Weigh* (`weighing.py`, `stride.py`) turns the
transitions at a point into one N × N matrix. *Apply* (`applying.py`, `updating.py`) multiplies the members by it.
`aggregate.py` runs those two for a block, and `analysis.py` reads the keywords and puts all three together.
"""
