"""How the rows of one patient relate, where they are irregular visits or cells."""
