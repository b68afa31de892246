"""What a patient's export consists of and how the site wants it read, whatever its format."""
