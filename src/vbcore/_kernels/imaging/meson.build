kernels += {
  'blur': files('blur.pyx'),
  'photons': files('photons.pyx'),
  'factors': files('factors.pyx'),
}
