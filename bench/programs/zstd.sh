# shellcheck shell=bash
# Both directions, in two threads. Its Huffman decoder is assembly.
measure /usr/bin/zstd
seq 800000 >numbers
for level in 1 12; do
    zstd --quiet -T2 "-$level" --stdout numbers | tee packed | sha256sum
    zstd --decompress --stdout packed | sha256sum
done
