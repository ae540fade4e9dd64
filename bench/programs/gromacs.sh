# shellcheck shell=bash
# Prepares and simulates a box of water, in two OpenMP threads.
measure /usr/bin/gmx --lib 'libgromacs*' --lib 'libfftw3*'
cp "$BENCH"/workloads/water.* .
export OMP_WAIT_POLICY=passive
{
    gmx genconf -f /usr/share/gromacs/top/spc216.gro -nbox 2 2 2 -o water.gro
    gmx grompp -f water.mdp -c water.gro -p water.top -o water.tpr
    gmx mdrun -s water.tpr -ntmpi 1 -ntomp 2 -pin off -reprod -nsteps 20
} >&2
cat confout.gro
