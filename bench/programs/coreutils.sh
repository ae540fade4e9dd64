# shellcheck shell=bash
# Text and file tools in pipelines, with a sort in two threads.
for tool in seq shuf sort uniq tr cut wc sha256sum md5sum base64 od factor \
    cp ls du split cat tac date timeout numfmt; do
    measure "/usr/bin/$tool"
done
seq 300000 >numbers
shuf --random-source=numbers numbers | sort --parallel=2 --buffer-size=1M --numeric-sort | sha256sum
cut -c 1-2 numbers | tr 0-9 a-j | sort | uniq --count | tac | base64 | od -x | md5sum
mkdir parts && split --lines=50000 numbers parts/ && cp -r parts copy && ls copy && du --apparent-size copy
cat copy/* | wc
factor 600851475143 18446744073709551617
date --utc --date='2020-02-29 12:00 next year' && numfmt --to=iec 123456789
timeout 0.1 sleep 10 || echo "timed out with $?"
