"""Counting words in a corpus: a user's files, a streamed data set, or an infini-gram index."""
