"""The further stages of a study whose rows are irregular visits, or cells."""
