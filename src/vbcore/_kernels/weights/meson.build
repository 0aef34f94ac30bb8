kernels += {
  'weights_bounds': files('bounds.pyx'),
  'weights_exact': files('exact.pyx'),
  'weights_fit': files('fit.pyx'),
  'weights_sampling': files('sampling.pyx'),
  'weights_sparse': files('sparse.pyx'),
}
