"""What a study predicts."""
