"""Find the traits behind a questionnaire in which some answers are missing."""

import numpy as np

import vbcore

rng = np.random.default_rng(0)
loadings = np.kron(np.eye(3), [[0.85], [0.75], [0.7], [0.6]])
answers = rng.normal(size=(600, 3)) @ loadings.T
answers += rng.normal(size=answers.shape) * np.sqrt(1 - np.square(loadings).sum(axis=1))
answers[rng.random(answers.shape) < 0.05] = np.nan

choice = vbcore.select(vbcore.FactorAnalysis(rotation="varimax"), answers, n_components=range(1, 6))
print(choice)
print(choice.best.chi_square_test(answers))
print("Loadings, one row a question:", choice.best.loadings_.round(2), sep="\n")
print("Scores of the first person:", choice.best.transform(answers[:1]).round(2))
