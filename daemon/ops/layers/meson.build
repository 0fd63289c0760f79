# OpenBLAS is loaded at run time (see blas_library.c), so only its header is needed here.
blas_name = get_option('blas')
blas_dep = dependency(blas_name)
if blas_name == 'openblas'
  ops_needs += declare_dependency(
    compile_args: '-DTD_OPENBLAS_FILE="libopenblas.so.0"',
    dependencies: [
      blas_dep.partial_dependency(compile_args: true, includes: true),
      cc.find_library('dl'),
    ],
  )
else
  ops_needs += declare_dependency(
    compile_args: '-DTD_BLAS_NAME="@0@"'.format(blas_name),
    dependencies: blas_dep,
  )
endif

ops_sources += files(
  'activations.c',
  'attention.c',
  'bags.c',
  'blas_library.c',
  'channels.c',
  'class_losses.c',
  'convolution.c',
  'cpu_attention.c',
  'cpu_convolution.c',
  'cpu_direct_convolution.c',
  'cpu_pooling.c',
  'cpu_product.c',
  'cpu_rows.c',
  'einsum.c',
  'equation.c',
  'gemm.c',
  'interpolation.c',
  'linear_loss.c',
  'losses.c',
  'narrow.c',
  'norms.c',
  'patches.c',
  'pooling.c',
  'products.c',
  'recurrent.c',
  'rotary.c',
  'sampling.c',
  'window.c',
)
ops_avx512_sources += files('amx.c', 'vnni.c')
ops_simd_sources += files('narrow_loops.c')
ops_simd_sources += files('panels.c', 'planes.c', 'rows.c', 'vectors.c')
ops_simd_sources += files('attention_tiles.c')
