"""Answers for people: the evidence on a pair, the works in a long recording, groups, and their pages."""
