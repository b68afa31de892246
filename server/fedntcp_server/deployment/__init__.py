"""The coordinator between hospitals: enrolment, the public port, consent and the journal."""
