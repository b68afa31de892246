"""The coordinator: training, validation and the report."""
