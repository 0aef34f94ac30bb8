kernels += {
  'mixture': files('mixture.pyx'),
  'kmeans': files('kmeans.pyx'),
  'moments': files('moments.pyx'),
  'path': files('path.pyx'),
}
