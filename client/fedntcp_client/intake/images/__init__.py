"""From a folder of exports to one loaded case a patient, whatever the format."""
