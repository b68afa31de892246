"""The variables of a study, the terms that models make of them, and the inputs of a model."""
