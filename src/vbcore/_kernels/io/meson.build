kernels += {'count_lines': files('count_lines.pyx'), 'tokens': files('tokens.pyx')}
