"""The outcome families: yes or no, a time to an event, and a grade.

`endpoint` is what the study says, `observed` what a site has, `judged` what a risk is compared with, and
`likelihoods` what a fit sums.
"""
