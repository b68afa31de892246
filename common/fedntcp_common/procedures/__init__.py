"""RankTable from totals to numbers, such as one fit. The coordinator runs them, and each site repeats them.

They give the same bits on every machine, so they use `statistics.exact` in place of matrix products and logarithms.
"""
