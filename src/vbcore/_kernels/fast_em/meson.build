kernels += {
  'table': files('table.pyx'),
  'probit': files('probit.pyx'),
  'student_t': files('student_t.pyx'),
  'grouped': files('grouped.pyx'),
}
