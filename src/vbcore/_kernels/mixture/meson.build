kernels += {'mixture': files('mixture.pyx')}
