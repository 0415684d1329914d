"""Graph files. Each format's reader says what the file lists; `meaning` makes a graph of that."""
