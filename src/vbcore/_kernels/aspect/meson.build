kernels += {
  'collapsed': files('collapsed.pyx'),
  'documents': files('documents.pyx'),
  'priors': files('priors.pyx'),
  'topics': files('topics.pyx'),
}
