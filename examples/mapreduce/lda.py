"""Latent Dirichlet allocation by batch variational Bayes (Blei, Ng and Jordan 2003).

The documents' word counts are cached, and the topics are the broadcast. A topic is a row with one number for each word
of the vocabulary: the parameters of a Dirichlet distribution over that topic's word frequencies.
"""

import numpy as np
from scipy.special import gammaln, psi

import mammoth_dask as md


def expected_log(parameters):
    """Return E[log x], where each row holds the parameters of a Dirichlet distribution of x."""
    return psi(parameters) - psi(parameters.sum(axis=1, keepdims=True))


def divergence(parameters, prior):
    """Return the rows' total Kullback-Leibler divergence from the symmetric Dirichlet distribution `prior`."""
    size = parameters.shape[1]
    normalisers = gammaln(parameters.sum(axis=1)) - gammaln(parameters).sum(axis=1)
    normalisers -= gammaln(size * prior) - size * gammaln(prior)
    return normalisers.sum() + ((parameters - prior) * expected_log(parameters)).sum()


def fit_mixtures(counts, word_weights, prior, tolerance=1e-3):
    """Fit each document's mixture of topics. Each stops by itself, so the result does not depend on the parts."""
    mixtures = np.ones((len(counts), len(word_weights)))
    moving = np.arange(len(counts))
    for _ in range(100):
        weights = np.exp(expected_log(mixtures[moving]))
        fitted = prior + weights * ((counts[moving] / (weights @ word_weights + 1e-100)) @ word_weights.T)
        change = abs(fitted - mixtures[moving]).mean(axis=1)
        mixtures[moving] = fitted
        moving = moving[change >= tolerance]
        if not len(moving):
            break
    return mixtures


def mapper(key, counts, topics):
    """Yield how often these documents use each word in each topic, and their share of the likelihood's bound."""
    prior = 1 / len(topics)
    word_weights = np.exp(expected_log(topics))
    mixtures = fit_mixtures(counts, word_weights, prior)
    weights = np.exp(expected_log(mixtures))
    likelihoods = weights @ word_weights + 1e-100
    yield "uses", word_weights * (weights.T @ (counts / likelihoods))
    yield "bound", (counts * np.log(likelihoods)).sum() - divergence(mixtures, prior)
    yield "words", counts.sum()


def lda(parts, topics, tolerance=1e-4, max_iterations=300):
    """Improve `topics` until the perplexity falls by less than `tolerance` of itself.

    Each part is an array of counts, with a row for each document and a column for each word. Both Dirichlet priors are
    one over the number of topics, as in scikit-learn. Return the topics, and the perplexity at each iteration.
    """
    prior = 1 / len(topics)
    perplexities = []

    def merge(totals, topics):
        perplexities.append(np.exp((divergence(topics, prior) - totals["bound"]) / totals["words"]))
        settled = len(perplexities) > 1 and perplexities[-2] - perplexities[-1] <= tolerance * perplexities[-2]
        return md.Done((topics, perplexities)) if settled else prior + totals["uses"]

    return md.iterate(parts, mapper, lambda key, terms: sum(terms), merge, topics, max_iterations=max_iterations)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    words = np.array(["rain", "cloud", "wind", "storm", "tide", "salt", "wave", "reef"])
    themes = np.kron(np.eye(2), np.full(4, 0.25))  # the first four words, and the last four
    documents = rng.multinomial(40, rng.dirichlet([0.3, 0.3], 200) @ themes)
    found, history = lda(np.array_split(documents, 4), rng.gamma(100, 0.01, (2, len(words))))
    print(f"perplexity fell from {history[0]:.2f} to {history[-1]:.2f} in {len(history)} iterations")
    for topic in found:
        print(*words[np.argsort(-topic)[:4]])
