# shellcheck shell=bash
# Recursion, subshells, traps, jobs, and errors that leave by longjmp.
measure /usr/bin/bash
bash <<'END'
fibonacci() { (($1 < 2)) && echo "$1" || echo $(($(fibonacci $(($1 - 1))) + $(fibonacci $(($1 - 2))))); }
fibonacci 8
declare -A seen
for ((i = 0; i < 30000; i++)); do ((seen[k$((i * i % 97))]++)); done
echo "${#seen[@]} ${seen[k1]}"
trap 'echo caught' USR1 && kill -USR1 $$
(eval 'echo $((1 / 0))') 2>/dev/null || echo recovered
coproc { read -r word && echo "${word^^}" && read -r; }
echo quiet >&"${COPROC[1]}" && read -r reply <&"${COPROC[0]}" && echo "$reply"
[[ abc123 =~ ([a-z]+)([0-9]+) ]] && echo "${BASH_REMATCH[2]}"
END
