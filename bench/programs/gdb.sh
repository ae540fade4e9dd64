# shellcheck shell=bash
# Debugs a program, and recovers from errors, which are C++ exceptions.
measure /usr/bin/gdb
cat >subject.c <<'END'
struct point { int x, y; } origin = {3, 4};
int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
int main(void) { return factorial(5) != 120; }
END
gcc -g subject.c -o subject
gdb -nx -batch -ex 'break factorial if n == 2' -ex run -ex backtrace -ex 'print origin' -ex 'print absent' \
    -ex 'print factorial(1)' -ex finish -ex 'python print(gdb.parse_and_eval("origin.y") * 2)' subject 2>&1 |
    grep -v 'Run till\|thread_db'
