# shellcheck shell=bash
# Transforms of many sizes, which pick different generated kernels.
cat >transform.c <<'END'
#include <fftw3.h>
#include <stdio.h>
int main(void) {
    for (int n = 2; n < 400; n += 1 + n / 16) {
        fftw_complex *data = fftw_alloc_complex(n * 12);
        for (int i = 0; i < n * 12; i++) data[i][0] = i % 7, data[i][1] = i % 5;
        fftw_execute(fftw_plan_dft_2d(n, 12, data, data, FFTW_FORWARD, FFTW_ESTIMATE));
        fftw_execute(fftw_plan_r2r_1d(n, *data, *data, FFTW_REDFT10, FFTW_ESTIMATE));
        printf("%a %a\n", data[1][0], data[n * 12 - 1][1]);
    }
}
END
gcc -O2 transform.c -o transform -I"$CONDA/include" -L"$CONDA/lib" -Wl,-rpath,"$CONDA/lib" -lfftw3
measure transform --lib 'libfftw3*'
transform
