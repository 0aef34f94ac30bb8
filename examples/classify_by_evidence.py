"""Predict and classify by evidence ratios: p(new | old) = Z(old and new) / Z(old).

Two authors mix the same three topics in their own, unknown proportions.
"""

import numpy as np

import vbcore

rng = np.random.default_rng(0)
topics = rng.dirichlet(np.full(40, 0.3), 3)
habits = np.array([[0.7, 0.2, 0.1], [0.2, 0.2, 0.6]])
known = rng.multinomial(60, habits @ topics)  # one text by each author, as word counts
authors = rng.integers(2, size=500)
unsigned = rng.multinomial(15, habits[authors] @ topics)


def log_evidence(counts):
    return vbcore.integrate_weights(topics.T, sample_weight=counts).log_evidence


log_predictive = np.array([log_evidence(text + unsigned) - log_evidence(text) for text in known])
print(f"{(log_predictive.argmax(axis=0) == authors).mean():.0%} of the texts go to their author")

next_word = np.exp(log_evidence(known[0] + np.eye(40)) - log_evidence(known[0]))
print(f"the first author's next word is most likely word {next_word.argmax()}")
print(f"the chances of all words sum to {next_word.sum():.3f}")
