cc = meson.get_compiler('c')
if cc.get_argument_syntax() != 'gcc' and cc.get_id() != 'clang-cl'
  error('The kernels use vector extensions, so vbcore needs GCC or Clang.')
endif

# No -ffast-math: the kernels rely on infinities, NaN and a fixed order of summation.
c_args = cc.get_supported_arguments(
  '-O3',  # -O2 leaves most loops scalar
  '-fopenmp-simd',  # honours simd pragmas; links no OpenMP runtime
  '-fno-math-errno',
  '-fno-trapping-math',
  '-ffp-contract=fast',  # fused multiply-add
)
cython_args = [
  '-I', meson.current_source_dir(),
  '-X', 'boundscheck=False,wraparound=False,initializedcheck=False,cdivision=True',
]

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {'x86_64_v3': ['-march=x86-64-v3']}
endif

# Each folder adds its kernels, as module name: source.
kernels = {'special': files('special.pyx')}
foreach folder : ['aspect', 'weights', 'mixture', 'fast_em', 'imaging', 'io']
  subdir(folder)
endforeach

py.install_sources('__init__.py', subdir: 'vbcore/_kernels')
py.extension_module('_cpu', '_cpu.pyx', limited_api: '3.11', install: true, subdir: 'vbcore/_kernels')

# Cython's memoryview support is compiled once, not into every kernel.
py.extension_module(
  '_runtime',
  custom_target(
    output: '_runtime.c',
    command: meson.get_compiler('cython').cmd_array() + ['--generate-shared=@OUTPUT@'],
  ),
  limited_api: '3.11',
  install: true,
  subdir: 'vbcore/_kernels',
)

foreach isa, isa_args : instruction_sets
  foreach name, source : kernels
    module = f'@name@_@isa@'
    py.extension_module(
      module,
      source,
      c_args: c_args + isa_args,
      cython_args: cython_args + [
        '--module-name', f'vbcore._kernels.@module@',
        '--shared', 'vbcore._kernels._runtime',
      ],
      include_directories: '.',
      dependencies: cc.find_library('m', required: false),
      limited_api: '3.11',
      install: true,
      subdir: 'vbcore/_kernels',
    )
  endforeach
endforeach
