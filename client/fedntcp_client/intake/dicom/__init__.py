"""DICOM-RT and CT: reading the files, and linking them into one treatment a patient."""
