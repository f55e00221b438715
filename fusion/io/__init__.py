"""Reading and writing: tables, tracks, data sets, other systems' scores and runs."""
