"""What stops a value for one patient, and never the rest of the cohort."""


class NotComputable(ValueError):
    """The cause and, where there is one, the remedy. It can name files, so it never leaves the site."""

    def __init__(self, cause: str, organ: str = "") -> None:
        """`organ` is the one at fault, where a structure is made from several."""
        super().__init__(cause)
        self.organ = organ
