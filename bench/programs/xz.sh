# shellcheck shell=bash
# Both directions, in two threads. Recent versions sandbox themselves.
measure /usr/bin/xz --lib 'liblzma*'
seq 400000 >numbers
xz --threads=2 --block-size=500K -4 --keep numbers && sha256sum numbers.xz
xz --decompress --stdout numbers.xz | sha256sum
