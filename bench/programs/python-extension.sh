# shellcheck shell=bash
# Two of Python's extension modules pass their own tests under the plain interpreter.
for module in _decimal _ctypes; do measure /usr/lib/python3.11/lib-dynload/"$module".*.so; done
PYTHONPATH=$PWD/bin PYTHONDONTWRITEBYTECODE=1 /usr/bin/python3.11 -m test -v test_decimal test_ctypes 2>&1 |
    grep '\.\.\. ok$\|^Tests result' | sort
