# shellcheck shell=bash
# conda-forge's build, under the reference BLAS's own tests, with three of its sets of assembly kernels.
tests=/usr/lib/x86_64-linux-gnu/blas
measure "$CONDA/lib/libblas.so.3"
export LD_LIBRARY_PATH=$PWD/bin OPENBLAS_NUM_THREADS=2
for choice in d: z: s:Haswell c:Nehalem; do
    kind=${choice%:*}
    [[ -z ${choice#*:} ]] || export OPENBLAS_CORETYPE=${choice#*:}
    "$tests/xblat1$kind" 2>/dev/null
    for level in 2 3; do
        "$tests/xblat$level$kind" <"$tests/${kind}blat$level.in" 2>/dev/null
        grep 'PASSED\|FAIL' "${kind}blat$level.out"
    done
done
