# shellcheck shell=bash
# A history with a merge, packed in threads and checked.
measure /usr/bin/git
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_SYSTEM=/dev/null
export GIT_{AUTHOR,COMMITTER}_NAME=a GIT_{AUTHOR,COMMITTER}_EMAIL=a@example.org GIT_{AUTHOR,COMMITTER}_DATE='@1 +0000'
git init --quiet --initial-branch=main repository && cd repository || exit
for i in {1..12}; do
    seq "$i" "$((i * 500))" >"file$((i % 3))" && git add . && git commit --quiet --message "$i"
done
git switch --quiet --create side HEAD~3 && echo new >other && git add . && git commit --quiet --message side
git merge --quiet --no-edit main && git repack -adq --threads=2 && git fsck
git log --graph --stat && git blame file1 | sha256sum && git grep --count 77
