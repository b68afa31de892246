"""What stops a value for one patient, and never the rest of the cohort."""


class NotComputable(ValueError):
    """The cause and, where there is one, the remedy. It can name files, so it never leaves the site."""
