# shellcheck shell=bash
# Compiles C++, with both of its large libraries rewritten.
source=$BENCH/workloads/sieve.cpp
resources=$(clang-19 -print-resource-dir)
measure /usr/lib/llvm-19/bin/clang --lib 'libLLVM*' --lib 'libclang-cpp*'
clang -resource-dir "$resources" --gcc-toolchain=/usr -O2 -S "$source" -o -
