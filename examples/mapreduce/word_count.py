"""Word count: one pass, with a combiner."""

import re

import mammoth_dask as md


def mapper(key, text, broadcast):
    for word in re.findall(r"\w+", text.lower()):
        yield word, 1


def add(word, counts):
    return sum(counts)


def word_count(texts):
    """Count how often each word occurs, and return the counts in alphabetical order."""
    return md.iterate(texts, mapper, add, combiner=add)


if __name__ == "__main__":
    print(word_count(["the mammoth and the mouse", "The mouse ran"]))
