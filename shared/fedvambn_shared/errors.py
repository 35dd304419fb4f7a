"""The error for mistakes that a user can mend."""


class FedvambnError(Exception):
    """One or more problems, each with its cause, its place and its remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
