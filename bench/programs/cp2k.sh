# shellcheck shell=bash
# conda-forge's build finds the energy and forces of a water molecule, in two OpenMP threads.
measure "$CONDA/bin/cp2k.ssmp" --lib 'libcp2k*'
export OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 CP2K_DATA_DIR=$CONDA/share/cp2k/data
cat >water.inp <<'END'
&GLOBAL
  RUN_TYPE ENERGY_FORCE
&END
&FORCE_EVAL
  &DFT
    BASIS_SET_FILE_NAME GTH_BASIS_SETS
    POTENTIAL_FILE_NAME GTH_POTENTIALS
    &MGRID
      CUTOFF 80
    &END
    &XC
      &XC_FUNCTIONAL PADE
      &END
    &END
  &END
  &SUBSYS
    &CELL
      ABC 4 4 4
    &END
    &COORD
      O 0 0 0
      H 0 0.76 0.59
      H 0 -0.76 0.59
    &END
    &KIND DEFAULT
      BASIS_SET SZV-GTH
      POTENTIAL GTH-PADE
    &END
  &END
&END
END
# The threads' sums come in any order, which changes the last digits.
cp2k.ssmp -i water.inp | awk '/ENERGY\| Total/ { printf "%.9f\n", $NF }'
