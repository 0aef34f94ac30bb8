kernels += {
  'count_lines': files('count_lines.pyx'),
  'table_cells': files('table_cells.pyx'),
  'tokens': files('tokens.pyx'),
}
