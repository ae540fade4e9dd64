# shellcheck shell=bash
# conda-forge's build makes a pseudopotential for silicon, and finds the crystal's energy with it.
measure "$CONDA/bin/ld1.x"
measure "$CONDA/bin/pw.x" --lib 'libfftw3*' --lib 'libopenblas*'
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OMPI_MCA_btl=self
ld1.x <<'END' | grep 'Etot'
&input zed=14, rel=0, config='[Ne] 3s2 3p2', iswitch=3, dft='PZ' /
&inputp pseudotype=1, lloc=1, tm=.true., file_pseudopw='Si.UPF' /
2
3S 1 0 2.0 0.0 2.0 2.0
3P 2 1 2.0 0.0 2.0 2.0
END
pw.x <<'END' | grep 'total energy\|Total force\|P='
&control pseudo_dir='.', outdir='.', tstress=.true., tprnfor=.true. /
&system ibrav=2, celldm(1)=10.2, nat=2, ntyp=1, ecutwfc=12 /
&electrons /
ATOMIC_SPECIES
Si 28.086 Si.UPF
ATOMIC_POSITIONS alat
Si 0.00 0.00 0.00
Si 0.26 0.25 0.25
K_POINTS automatic
2 2 2 1 1 1
END
